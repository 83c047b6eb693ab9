// What an exported library's generated functions call. It is linked into each such library, with the runtime.

#include <sys/auxv.h>

#include <cstring>

#include "runtime/arm_features.h"
#include "runtime/artifact.h"
#include "runtime/cuda_launcher.h"
#include "runtime/host_launcher.h"
#include "support/error.h"
#include "tilewright/kernel_abi.h"

// The generated source defines these. Variant 0 is for the best conditions, and variant 1 assumes nothing.
extern "C" {
extern const char* const tilewright_artifacts[2];
extern const uint64_t tilewright_artifact_sizes[2];
/// Those of variant 0, then those of variant 1.
extern const tw::runtime::HostEntry tilewright_host_entries[];
}

namespace tw::deploy {
namespace {

using runtime::Call;

static_assert(sizeof(TilewrightTensor) == sizeof(DLTensor) &&
              offsetof(TilewrightTensor, dtype) == offsetof(DLTensor, dtype) &&
              offsetof(TilewrightTensor, strides) == offsetof(DLTensor, strides));

/// More than any kernel's tensors have. It stops a stray rank before the shape is read.
constexpr int kMaxRank = 64;

bool processor_runs([[maybe_unused]] const std::string& architecture) {
#ifdef __x86_64__
  const bool v2 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  const bool v3 =
      v2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("fma");
  const bool v4 = v3 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (architecture == "x86-64-v2") return v2;
  if (architecture == "x86-64-v3") return v3;
  if (architecture == "x86-64-v4") return v4;
#elif defined(__aarch64__)
  for (const auto& [name, bit] : runtime::kArmFeatures) {
    const bool is_present = (getauxval(bit < 64 ? AT_HWCAP : AT_HWCAP2) >> (bit % 64) & 1) != 0;
    if (!is_present && (architecture + ",").find(fmt::format("+{},", name)) != std::string::npos) return false;
  }
#endif
  return true;
}

class ExportedKernel {
 public:
  ExportedKernel() {
    const runtime::HostEntry* entry = tilewright_host_entries;
    for (size_t index = 0; index < variants_.size(); ++index) {
      runtime::Artifact artifact =
          runtime::decode_artifact({tilewright_artifacts[index], tilewright_artifact_sizes[index]});
      signature_ = std::move(artifact.signature);
      if (signature_.memory == runtime::Memory::Cuda) {
        variants_[index] =
            runtime::load_cuda_code({std::move(artifact.plan), std::move(artifact.code), artifact.architecture});
        continue;
      }
      if (!processor_runs(artifact.architecture)) {
        throw DeviceError(fmt::format("{} was exported for {}, which this CPU cannot run; export it with a lower arch",
                                      signature_.name, artifact.architecture));
      }
      std::vector<runtime::HostKernel> kernels;
      kernels.reserve(artifact.host_symbols.size());
      for (const runtime::HostSymbol& symbol : artifact.host_symbols) kernels.push_back(symbol.at(*entry++));
      variants_[index] = runtime::load_host_code(std::move(artifact.plan), std::move(kernels), nullptr);
    }
  }

  void launch(const void* const* arguments, void* stream) const {
    Call call(signature_);
    for (size_t parameter = 0; parameter < signature_.parameters.size(); ++parameter) {
      if (!signature_.parameters[parameter].is_tensor) {
        give_scalar(call, parameter, arguments[parameter]);
      } else if (arguments[parameter] == nullptr) {
        call.leave_out(parameter);
      } else {
        give_tensor(call, parameter, arguments[parameter]);
      }
    }
    call.finish();
    variants_[call.conditions() == runtime::Conditions{} ? 0 : 1]->launch(call, stream);
  }

 private:
  void give_scalar(Call& call, size_t parameter, const void* value) const {
    const DType dtype = signature_.parameters[parameter].dtype;
    uint64_t raw = 0;
    std::memcpy(&raw, value, bytes(dtype));
    if (runtime::is_packed(dtype)) {
      const int64_t number = is_signed_integer(dtype) ? static_cast<int8_t>(raw) : static_cast<int64_t>(raw);
      if (!runtime::fits(dtype, number)) {
        call.reject(parameter, fmt::format("must fit in {}, but is {}", name_of(dtype), number));
      }
      raw &= 0xf;
    }
    call.set_scalar(parameter, raw);
  }

  /// Array libraries never make the faults that are refused here, but a structure that is filled by hand may.
  static void give_tensor(Call& call, size_t parameter, const void* description) {
    DLTensor tensor;
    std::memcpy(&tensor, description, sizeof tensor);
    if (tensor.ndim < 0 || tensor.ndim > kMaxRank) call.reject(parameter, fmt::format("has the rank {}", tensor.ndim));
    if (tensor.ndim > 0 && tensor.shape == nullptr) call.reject(parameter, "has a null shape");
    const std::span<const int64_t> shape(tensor.shape, tensor.ndim);
    int64_t elements = 1;
    for (const int64_t extent : shape) {
      if (extent < 0 || __builtin_mul_overflow(elements, extent, &elements)) {
        call.reject(parameter, fmt::format("has the impossible shape {}", runtime::describe(shape)));
      }
    }
    if (tensor.data == nullptr && elements > 0) call.reject(parameter, "has null data");
    call.set_tensor(parameter, tensor);
  }

  runtime::Signature signature_;
  std::array<std::unique_ptr<runtime::Executable>, 2> variants_;
};

thread_local std::string last_error;

TilewrightStatus fail(TilewrightStatus status, const std::exception& error) noexcept {
  try {
    last_error = error.what();
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // Short enough to need none.
  }
  return status;
}

}  // namespace
}  // namespace tw::deploy

/// `arguments` points to each tensor's description and each scalar's value.
extern "C" TilewrightStatus tilewright_exported_launch(const void* const* arguments, void* stream) noexcept {
  using tw::deploy::fail;
  try {
    // Never destroyed, so that a call is safe while the process ends.
    static const auto* const kernel = new tw::deploy::ExportedKernel;
    kernel->launch(arguments, stream);
    return TILEWRIGHT_OK;
  } catch (const tw::ArgumentError& error) {
    return fail(TILEWRIGHT_ARGUMENT_ERROR, error);
  } catch (const tw::DeviceError& error) {
    return fail(TILEWRIGHT_DEVICE_ERROR, error);
  } catch (const std::exception& error) {
    return fail(TILEWRIGHT_INTERNAL_ERROR, error);
  }
}

extern "C" const char* tilewright_exported_error() noexcept { return tw::deploy::last_error.c_str(); }
