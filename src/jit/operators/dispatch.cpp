#include "jit/dispatch.h"

#include <cstdlib>
#include <string_view>
#include <utility>

#include "jit/general/general.h"
#include "runtime/cuda_device.h"
#include "support/error.h"

namespace tw::jit {
namespace {

thread_local Dispatcher* current_dispatcher = nullptr;

bool chooses_gpu() {
  const char* value = std::getenv("TILEWRIGHT_JIT_DEVICE");
  const std::string_view asked = value == nullptr || *value == 0 ? "auto" : value;
  if (asked != "auto" && asked != "cpu")
    throw ArgumentError(fmt::format("TILEWRIGHT_JIT_DEVICE must be auto or cpu, but is '{}'", asked));
  return asked == "auto" && runtime::has_cuda_device();
}

}  // namespace

DLDevice current_device() {
  static const bool uses_gpu = chooses_gpu();
  return uses_gpu ? DLDevice{kDLCUDA, runtime::current_cuda_device()} : DLDevice{kDLCPU, 0};
}

Dispatcher* exchange_dispatcher(Dispatcher* dispatcher) noexcept {
  return std::exchange(current_dispatcher, dispatcher);
}

void run(const Problem& problem) {
  Dispatcher* const dispatcher = current_dispatcher;
  dispatcher != nullptr ? dispatcher->run(problem) : run_general(problem);
}

}  // namespace tw::jit
