#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "support/error.h"

// An input fails if it trips a sanitizer, takes too much time or memory, or lets an exception escape.

namespace tw {

/// Each program defines it.
void fuzz(std::string_view input);

/// False if the action throws one of the errors.
template <class Error, class... Others, class Action>
bool succeeds(const Action& action) {
  try {
    if constexpr (sizeof...(Others) > 0) return succeeds<Others...>(action);
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace tw

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tw::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
