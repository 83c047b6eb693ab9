#pragma once

#include "frontend/scalars.h"
#include "jit/tensor_expression.hpp"
#include "te/tensor.h"

// What the public handles hold.

namespace tilewright::jit::te {

struct Expr::Node {
  tw::frontend::Value value;
  /// Set if this is an axis's variable.
  tw::te::Axis axis;
};

struct Tensor::Node {
  tw::te::Tensor tensor;
  Shape shape;
};

}  // namespace tilewright::jit::te
