// The calls that are made from C++. Each runs in a loop here, so that ctypes adds nothing to its time.
#include <functional>
#include <memory>
#include <string_view>

#include "cuda_op/operators.hpp"
#include "jit/jit_wrapper.hpp"
#include "jit/tensor_expression.hpp"
#include "kernel_abi.h"

namespace {

using namespace tilewright::jit;
/// Gives whether it succeeded.
using Call = std::function<bool()>;

template <class Op, class Tensors>
Call wrapped(Op op, const Tensors& tensors) {
  const auto wrapper = std::make_shared<JITWrapper<Op>>(std::move(op));
  if (wrapper->Forward(tensors->front(), tensors->back()) != StatusCode::SUCCESS || !wrapper->IsJITCompiled())
    return {};
  return [=] { return wrapper->Forward(tensors->front(), tensors->back()) == StatusCode::SUCCESS; };
}

template <class T>
Call operator_call(std::string_view work, const TilewrightTensor* given, int count) {
  const auto tensors = std::make_shared<std::vector<Tensor<T>>>();
  for (const TilewrightTensor* tensor = given; tensor != given + count; ++tensor)
    tensors->emplace_back(static_cast<T*>(tensor->data), te::Shape(tensor->shape, tensor->shape + tensor->ndim));
  if (work == "softmax") return wrapped(Softmax<T>(), tensors);
  if (work == "product") {
    Gemm<T> gemm;
    gemm.SetWeight((*tensors)[1]);
    return wrapped(std::move(gemm), tensors);
  }
  if (work == "convolution") {
    const te::Shape& weights = (*tensors)[1].shape();
    Convolution2D<T> convolution(static_cast<int>(weights[1]), static_cast<int>(weights[0]), 3, 3, 1, 1, 1, 1);
    convolution.SetWeight((*tensors)[1]);
    return wrapped(std::move(convolution), tensors);
  }
  const te::Tensor x = te::placeholder<T>(tensors->front().shape(), "x");
  const te::Tensor y = te::placeholder<T>(x.shape(), "y");
  const te::Tensor z =
      te::compute(x.shape(), [&](const te::Indices& at) { return te::tanh(x(at) * y(at) + x(at)) * y(at); });
  te::Kernel chain;
  if (chain.Compile({x, y, z}) != StatusCode::SUCCESS) return {};
  return [=] { return chain((*tensors)[0], (*tensors)[1], (*tensors)[2]) == StatusCode::SUCCESS; };
}

/// A CUDA library takes a stream last.
template <class... Tensors>
bool launch(void* function, bool on_gpu, Tensors... tensors) {
  if (on_gpu) return reinterpret_cast<TilewrightStatus (*)(Tensors..., void*)>(function)(tensors..., nullptr) == 0;
  return reinterpret_cast<TilewrightStatus (*)(Tensors...)>(function)(tensors...) == 0;
}

}  // namespace

// The calls last until the process ends. The last tensor is the output.
extern "C" {

Call* make_operator(const char* work, const TilewrightTensor* tensors, int count) {
  const bool is_half = tensors->dtype == TILEWRIGHT_FLOAT16;
  return new Call(is_half ? operator_call<Half>(work, tensors, count) : operator_call<float>(work, tensors, count));
}

Call* make_exported(void* function, const TilewrightTensor* tensors, int count) {
  const bool on_gpu = tensors->device_type == TILEWRIGHT_CUDA;
  if (count == 2) return new Call([=] { return launch(function, on_gpu, tensors, tensors + 1); });
  return new Call([=] { return launch(function, on_gpu, tensors, tensors + 1, tensors + 2); });
}

bool repeat(const Call* call, int times) {
  bool succeeded = static_cast<bool>(*call);
  for (int i = 0; succeeded && i < times; ++i) succeeded = (*call)();
  return succeeded;
}
}
