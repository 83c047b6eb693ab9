#include "deploy/launching.h"

extern "C" TilewrightStatus tilewright_launch_kernel(const void* const* arguments, void* stream) noexcept {
  try {
    // Never destroyed, so that a call is safe while the process ends.
    static const auto* const kernel = new tw::deploy::ExportedFunction(std::move(tw::deploy::load_functions()[0]));
    tw::runtime::Call call(kernel->signature);
    tw::deploy::give_arguments(call, arguments);
    kernel->launch(call, stream);
    return TILEWRIGHT_OK;
  } catch (const std::exception&) {
    return tw::deploy::status_of_failure();
  }
}
