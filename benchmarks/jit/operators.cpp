#include "cuda_op/operators.hpp"

#include <fmt/core.h>

#include <cmath>

#include "harness.h"

namespace jit_benchmark {
namespace {

/// The peer is the driver's copy of as many bytes as the input and the output have together. `extras` follow those two
/// in a call. `scale` is the usual size of a result.
template <class T, class Op, class... Extras>
void time_operator(std::string_view name, Op op, const Tensor<T>& input, Tensor<T> output, double scale,
                   const Extras&... extras) {
  attempt(name, [&] {
    JITWrapper<Op> wrapper(op);
    const Work unwrapped = [&] { require(op.Forward(input, output, extras...)); };
    const Work wrapped = [&] { require(wrapper.Forward(input, output, extras...)); };
    unwrapped();
    const tw::driver::HostTensor general = fetch(output);
    output.zero();
    wrapped();
    require_compiled(wrapper);
    require_close(fetch(output), general, scale, name);

    const size_t moved = (input.bytes() + output.bytes()) / 2;
    Tensor<char> from({moved});
    Tensor<char> to({moved});
    const Work copy = [&] { tw::jit::copy_bytes(tw::jit::device_of(from), to.data(), from.data(), moved); };
    const std::vector<double> times = time_in_turn({copy, unwrapped, wrapped});
    const PerformanceProfile profile = wrapper.GetPerformanceProfile();
    fmt::print("{:8} {:20} {:20} copy {:6.1f} us, unwrapped {:7.1f}, wrapped {:7.1f} ({}, {:.1f} TFLOP/s)\n",
               tw::name_of(dtype_of(input.element_type())), name, tw::jit::describe_shape(input.shape()), times[0],
               times[1], times[2], profile.kernel_type, profile.gflops / 1e3);
  });
}

template <class T>
void time_matrix_operators(size_t rows, size_t columns) {
  const Tensor<T> x = random_tensor<T>({rows, columns}, 1);
  const Tensor<T> row = random_tensor<T>({columns}, 2);
  time_operator("Relu", Relu<T>(), x, {}, 1);
  time_operator("Softmax", Softmax<T>(), x, {}, 1.0 / static_cast<double>(columns));
  time_operator("Softmax of columns", Softmax<T>(0), x, {}, 1.0 / static_cast<double>(rows));
  time_operator("LayerNorm", LayerNorm<T>(), x, {}, 1, row, row);
  for (const bool transposed : {false, true}) {
    const size_t terms = transposed ? rows : columns;
    Gemv<T> gemv(transposed);
    require(gemv.SetWeight(random_tensor<T>({terms}, 3)));
    time_operator(transposed ? "Gemv, transposed" : "Gemv", std::move(gemv), x, Tensor<T>({rows + columns - terms}),
                  std::sqrt(terms));
  }
}

template <class T>
void time_image_operators(size_t batch, size_t channels, size_t side) {
  const Tensor<T> x = random_tensor<T>({batch, channels, side, side}, 1);
  Convolution2D<T> convolution(static_cast<int>(channels), static_cast<int>(channels), 3, 3, 1, 1, 1, 1);
  require(convolution.SetWeight(random_tensor<T>({channels, channels, 3, 3}, 2)));
  time_operator("Convolution2D 3x3", std::move(convolution), x, {}, 3 * std::sqrt(channels));
  time_operator("MaxPool2D 2x2", MaxPool2D<T>(2, 2, 2, 2), x, {}, 1);
  time_operator("AveragePool2D 3x3", AveragePool2D<T>(3, 3), x, {}, 1);
  time_operator("GlobalAveragePool2D", GlobalAveragePool2D<T>(), x, {}, 1);
}

}  // namespace

void time_operators() {
  time_matrix_operators<float>(8192, 4096);
  time_matrix_operators<Half>(8192, 4096);
  time_matrix_operators<float>(64, 100);
  time_image_operators<float>(32, 128, 56);
  time_image_operators<Half>(32, 128, 56);
  time_image_operators<float>(1, 16, 14);
}

}  // namespace jit_benchmark
