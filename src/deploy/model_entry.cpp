#include <cstring>
#include <map>
#include <mutex>

#include "deploy/launching.h"
#include "runtime/model_plan.h"
#include "runtime/stream_memory.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/per_thread.h"

// The plan's bytes, in the library's record.
extern "C" {
extern const char tilewright_model[];
extern const uint64_t tilewright_model_size;
}

namespace tw::deploy {
namespace {

using Role = runtime::ModelPlan::Role;

/// Memory that only grows, and then loses its contents.
class HostMemory {
 public:
  char* reserve(int64_t bytes) {
    if (size_ < bytes) {
      data_.reset(new char[bytes + runtime::ModelPlan::kAlignment]);
      size_ = bytes;
    }
    return reinterpret_cast<char*>(round_up(reinterpret_cast<int64_t>(data_.get()), runtime::ModelPlan::kAlignment));
  }

 private:
  std::unique_ptr<char[]> data_;
  int64_t size_ = 0;
};

class ExportedModel {
 public:
  ExportedModel() {
    for (runtime::ModelPlan::Slot& slot : plan_.slots) {
      if (slot.role != Role::Constant) continue;
      slot.offset = constant_bytes_;
      constant_bytes_ += round_up(std::ssize(slot.data), runtime::ModelPlan::kAlignment);
    }
    for (size_t index = 0; index < arguments_.size(); ++index) {
      plan_.slots[arguments_[index]].offset = static_cast<int64_t>(index);
    }
    if (plan_.memory == runtime::Memory::Host) constants_[0] = gather_constants(host_constants_);
  }

  void launch(const void* const* arguments, void* stream) {
    runtime::Call call(signature_);
    give_arguments(call, arguments);
    if (!call.conditions().disjoint) throw ArgumentError("the model: an output must not overlap another argument");
    if (plan_.memory == runtime::Memory::Host) {
      HostMemory& arena = per_thread<HostMemory>();
      return run_steps(call, constants_.at(0), arena.reserve(plan_.arena_bytes), nullptr);
    }
    const int ordinal = call.device()->device_id;
    const runtime::ContextScope scope(runtime::primary_context(ordinal));
    char* constants = constants_on_gpu(ordinal);
    const runtime::StreamMemory arena(plan_.arena_bytes, ordinal, static_cast<CUstream>(stream));
    run_steps(call, constants, reinterpret_cast<char*>(arena.address()), stream);
  }

 private:
  /// In the record they are not aligned.
  char* gather_constants(HostMemory& memory) const {
    char* start = memory.reserve(constant_bytes_);
    for (const runtime::ModelPlan::Slot& slot : plan_.slots) {
      if (!slot.data.empty()) std::memcpy(start + slot.offset, slot.data.data(), slot.data.size());
    }
    return start;
  }

  char* constants_on_gpu(int ordinal) {
    const std::scoped_lock lock(mutex_);
    char*& constants = constants_[ordinal];
    if (constants != nullptr || constant_bytes_ == 0) return constants;
    struct {
      const runtime::CudaDriver& driver = runtime::cuda_driver();
      TW_IMPORT(driver.library, cuMemAlloc);
      TW_IMPORT(driver.library, cuMemcpyHtoD);
    } const cuda;
    HostMemory staged;
    const char* source = gather_constants(staged);
    CUdeviceptr address = 0;
    cuda.driver.check(cuda.cuMemAlloc(&address, constant_bytes_), "allocating the model's constants");
    cuda.driver.check(cuda.cuMemcpyHtoD(address, source, constant_bytes_), "copying the model's constants");
    // A copy from pageable memory may return before it arrives, and the caller's stream need not wait for this one.
    cuda.driver.check(cuda.driver.cuStreamSynchronize(nullptr), "copying the model's constants");
    return constants = reinterpret_cast<char*>(address);
  }

  void run_steps(const runtime::Call& outer, char* constants, char* arena, void* stream) {
    for (const runtime::ModelPlan::Step& step : plan_.steps) {
      const ExportedFunction& function = functions_[step.function];
      runtime::Call call(function.signature);
      for (size_t i = 0; i < step.slots.size(); ++i) {
        runtime::ModelPlan::Slot& slot = plan_.slots[step.slots[i]];
        char* data = slot.role == Role::Constant    ? constants + slot.offset
                     : slot.role == Role::Temporary ? arena + slot.offset
                                                    : reinterpret_cast<char*>(outer.parameters()[slot.offset]);
        call.set_tensor(i, {data, *outer.device(), static_cast<int>(slot.shape.size()), runtime::to_dlpack(slot.dtype),
                            slot.shape.data()});
      }
      call.finish();
      function.launch(call, stream);
    }
  }

  /// Here a constant's offset is among the constants, and an input's or an output's is its place in the call.
  runtime::ModelPlan plan_ = runtime::decode_model_plan({tilewright_model, tilewright_model_size});
  const std::vector<size_t> arguments_ = plan_.arguments();
  const runtime::Signature signature_ = plan_.signature();
  const std::vector<ExportedFunction> functions_ = load_functions();
  int64_t constant_bytes_ = 0;
  HostMemory host_constants_;
  std::mutex mutex_;
  /// For each device.
  std::map<int, char*> constants_;
};

}  // namespace
}  // namespace tw::deploy

extern "C" TilewrightStatus tilewright_launch_model(const void* const* arguments, void* stream) noexcept {
  try {
    // Never destroyed, so that a call is safe while the process ends.
    static auto* const model = new tw::deploy::ExportedModel;
    model->launch(arguments, stream);
    return TILEWRIGHT_OK;
  } catch (const std::exception&) {
    return tw::deploy::status_of_failure();
  }
}
