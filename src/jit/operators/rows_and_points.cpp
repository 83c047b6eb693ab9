#include <algorithm>

#include "cuda_op/detail/cuBlas/axpy.hpp"
#include "cuda_op/detail/cuBlas/copy.hpp"
#include "cuda_op/detail/cuBlas/scal.hpp"
#include "cuda_op/detail/cuDNN/flatten.hpp"
#include "cuda_op/detail/cuDNN/layernorm.hpp"
#include "cuda_op/detail/cuDNN/relu.hpp"
#include "cuda_op/detail/cuDNN/softmax.hpp"
#include "cuda_op/detail/cuDNN/view.hpp"
#include "jit/operators/invocation.h"

// The operators whose result has as many elements as their input.

namespace tilewright::jit::detail {

using tw::jit::describe_shape;
using tw::jit::Extents;
using tw::jit::guarded;
using tw::jit::Invocation;
using tw::jit::Kind;
using tw::jit::product_of;

StatusCode RunSoftmax(const TensorBase& input, TensorBase& output, int dim) noexcept {
  return guarded([&] {
    const Invocation call("Softmax", output);
    const Extents shape = input.shape();
    const size_t axis = call.dimension(input, dim);
    const size_t outer = product_of(shape.first(axis));
    const size_t inner = product_of(shape.subspan(axis + 1));
    if (inner == 1) return call.run({.key = {{Kind::Softmax}}}, {outer, shape[axis]}, {&input}, {shape});
    call.run({.key = {{Kind::ColumnSoftmax}}}, {outer, shape[axis], inner}, {&input}, {shape});
  });
}

StatusCode RunLayerNorm(const TensorBase& input, TensorBase& output, const TensorBase& gamma, const TensorBase& beta,
                        int normalized_dim, double eps) noexcept {
  return guarded([&] {
    const Invocation call("LayerNorm", output);
    if (!(eps >= 0)) call.reject(StatusCode::INVALID_ARGUMENT, "eps must be at least 0, but is {}", eps);
    const Extents shape = input.shape();
    const size_t axis = call.dimension(input, normalized_dim);
    const Extents row = shape.subspan(axis);
    const size_t length = product_of(row);
    const auto fits = [&](const TensorBase& tensor) {
      return std::ranges::equal(tensor.shape(), row) || (tensor.shape().size() == 1 && tensor.numel() == length);
    };
    if (!fits(gamma) || !fits(beta)) {
      call.reject(StatusCode::SHAPE_MISMATCH, "gamma and beta must have the shape {}, but have {} and {}",
                  describe_shape({row.begin(), row.end()}), describe_shape(gamma.shape()),
                  describe_shape(beta.shape()));
    }
    call.run({.key = {{Kind::LayerNorm}}, .epsilon = eps}, {product_of(shape.first(axis)), length},
             {&input, &gamma, &beta}, {shape});
  });
}

StatusCode RunRelu(const TensorBase& input, TensorBase& output) noexcept {
  return guarded(
      [&] { Invocation("Relu", output).run({.key = {{Kind::Relu}}}, {input.numel()}, {&input}, {input.shape()}); });
}

StatusCode RunAxpy(double alpha, const TensorBase& x, TensorBase& y) noexcept {
  return guarded([&] {
    const Invocation call("Axpy", y);
    call.require_output({x.shape()});
    call.run({.key = {{Kind::Axpy}}, .alpha = alpha}, {x.numel()}, {&x}, {x.shape()});
  });
}

StatusCode RunScal(double alpha, TensorBase& x) noexcept {
  return guarded(
      [&] { Invocation("Scal", x).run({.key = {{Kind::Scal}}, .alpha = alpha}, {x.numel()}, {}, {x.shape()}); });
}

StatusCode RunCopy(const TensorBase& input, TensorBase& output) noexcept {
  return guarded([&] { Invocation("Copy", output).copy(input, {input.shape()}); });
}

StatusCode RunFlatten(const TensorBase& input, TensorBase& output, int batch_dim) noexcept {
  return guarded([&] {
    const Invocation call("Flatten", output);
    const Extents shape = input.shape();
    const size_t kept = call.dimension(input, batch_dim) + 1;
    call.copy(input, {shape.first(kept), std::array{product_of(shape.subspan(kept))}});
  });
}

StatusCode RunView(const TensorBase& input, TensorBase& output, const TensorBase::Shape& shape) noexcept {
  return guarded([&] {
    if (tw::jit::count_elements(shape, input.element_size()) != input.numel()) {
      Invocation("View", output)
          .reject(StatusCode::SHAPE_MISMATCH, "the shape {} cannot become {}", describe_shape(input.shape()),
                  describe_shape(shape));
    }
    output.share(input, 0, shape);
  });
}

}  // namespace tilewright::jit::detail
