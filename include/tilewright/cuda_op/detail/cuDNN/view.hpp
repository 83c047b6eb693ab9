#pragma once

#include "cuda_op/abstract/operator.hpp"

namespace tilewright::jit {
namespace detail {
StatusCode RunView(const TensorBase& input, TensorBase& output, const TensorBase::Shape& shape) noexcept;
}  // namespace detail

/// Makes the output a view of all the input's elements, in another shape. Nothing is copied.
template <class T>
class View : public Operator<T> {
 public:
  explicit View(TensorBase::Shape shape) : shape_(std::move(shape)) {}

  StatusCode Forward(const Tensor<T>& input, Tensor<T>& output) override {
    return detail::RunView(input, output, shape_);
  }

 private:
  TensorBase::Shape shape_;
};

}  // namespace tilewright::jit
