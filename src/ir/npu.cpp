#include "ir/npu.h"

#include <array>

namespace tw {

std::string_view name_of(Pipe pipe) {
  constexpr std::array kNames = {"S", "V", "MTE1", "MTE2", "MTE3", "M", "FIX", "ALL"};
  return kNames[static_cast<size_t>(pipe)];
}

}  // namespace tw
