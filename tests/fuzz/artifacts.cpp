// Reads an artifact or a model's plan. What is accepted is then called, with stand-ins for its code and for the driver.

#include <algorithm>
#include <limits>

#include "fake_cuda.h"
#include "fuzzer.h"
#include "runtime/artifact.h"
#include "runtime/cuda_launcher.h"
#include "runtime/host_launcher.h"
#include "runtime/model_plan.h"
#include "support/arithmetic.h"

namespace tw {
namespace {

using namespace runtime;

/// No array that a caller can make has more elements, or a longer stride.
constexpr int64_t kMostElements = int64_t{1} << 28;
constexpr int64_t kMostScratchBytes = 1 << 16;

/// Gives each tensor the sizes that its formulas ask for, where an array can have those.
void give_arguments(Call& call, int64_t symbol, int64_t scalar) {
  const Signature& signature = call.signature();
  std::vector<uint64_t> slots(signature.parameters.size(), scalar);
  slots.resize(call.slots().size(), symbol);
  const auto size_of = [&](const Formula& formula, int64_t most) {
    return std::clamp<int64_t>(formula.try_evaluate(slots).value_or(1), 0, most);
  };
  for (size_t index = 0; index < signature.parameters.size(); ++index) {
    const ParameterSpec& spec = signature.parameters[index];
    if (!spec.is_tensor) {
      call.set_scalar(index, scalar);
      continue;
    }
    succeeds<ArgumentError>([&] { std::ignore = call.output_shape(index); });
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    for (int64_t room = kMostElements; shape.size() < spec.shape.size(); room /= std::max<int64_t>(shape.back(), 1)) {
      strides.push_back(size_of(spec.strides[shape.size()], kMostElements));
      shape.push_back(size_of(spec.shape[shape.size()], room));
    }
    const DLDevice device{signature.memory == Memory::Cuda ? kDLCUDA : kDLCPU, 0};
    call.set_tensor(index, {reinterpret_cast<void*>((index + 1) << 32), device, static_cast<int>(shape.size()),
                            to_dlpack(storage_type(spec.dtype)), shape.data(), strides.data()});
  }
  call.finish();
  std::ignore = call.conditions();
}

std::unique_ptr<Executable> load(const Artifact& artifact) {
  if (artifact.signature.memory == Memory::Cuda) return load_cuda_code({artifact.plan, "\177ELF", "sm_90a"});
  const HostEntry idle = [](const uint64_t*, const int64_t*, int64_t, int64_t, void*) -> const char* {
    return nullptr;
  };
  return load_host_code(artifact.plan, std::vector(artifact.plan.kernels.size(), HostKernel{idle}), nullptr);
}

void follow(const Artifact& artifact) {
  std::ignore = describe(artifact.signature, artifact.plan);
  fake_cuda::record() = {};
  const auto executable = load(artifact);
  using Limits = std::numeric_limits<int64_t>;
  for (const auto& values : {std::pair<int64_t, int64_t>{64, 3}, {0, Limits::min()}, {1, Limits::max()}}) {
    succeeds<ArgumentError, DeviceError>([&] {
      Call call(artifact.signature);
      give_arguments(call, values.first, values.second);
      // The host's launcher would really allocate it.
      const bool is_large = KernelArguments(artifact.plan, call).scratch_bytes() > kMostScratchBytes;
      if (!is_large || artifact.signature.memory == Memory::Cuda) executable->launch(call, nullptr);
    });
  }
  unload_cuda_code(*executable);
}

void read_artifact(std::string_view bytes) {
  Artifact artifact;
  if (!succeeds<StorageError>([&] { artifact = decode_artifact(bytes); })) return;
  ensure(encode(artifact) == bytes, "the artifact changed in reading");
  follow(artifact);
}

void read_model(std::string_view bytes) {
  ModelPlan plan;
  if (!succeeds<StorageError>([&] { plan = decode_model_plan(bytes); })) return;
  ensure(encode(plan) == bytes, "the model changed in reading");
  const Signature signature = plan.signature();
  succeeds<ArgumentError>([&] {
    Call call(signature);
    give_arguments(call, 0, 0);
  });
  const std::vector<size_t> arguments = plan.arguments();
  for (const ModelPlan::Step& step : plan.steps) {
    for (const size_t index : step.slots) {
      const ModelPlan::Slot& slot = plan.slots.at(index);
      const int64_t size = tw::bytes(slot.dtype, product(slot.shape));
      const bool has_memory = slot.role == ModelPlan::Role::Constant    ? size == std::ssize(slot.data)
                              : slot.role == ModelPlan::Role::Temporary ? slot.offset <= plan.arena_bytes - size
                                                                        : std::ranges::count(arguments, index) > 0;
      ensure(has_memory, "a step would leave its memory");
    }
  }
}

}  // namespace

void fuzz(std::string_view input) { is_model_plan(input) ? read_model(input) : read_artifact(input); }

}  // namespace tw
