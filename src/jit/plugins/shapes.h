#pragma once

#include "data/tensor.hpp"
#include "runtime/tensor.h"

namespace tw::jit {

inline std::string text_of_shape(const tilewright::jit::TensorBase::Shape& shape) {
  return runtime::describe(std::vector<int64_t>(shape.begin(), shape.end()));
}

}  // namespace tw::jit
