#include "ops/windows.h"

#include "cuda_op/detail/cuDNN/convolution.hpp"
#include "ir/function.h"
#include "jit/operators/invocation.h"

namespace tilewright::jit::detail {
namespace {

using tw::jit::describe_shape;
using tw::jit::Extents;
using tw::jit::guarded;
using tw::jit::Invocation;
using tw::jit::Kind;
using tw::jit::Problem;
using tw::jit::product_of;
using tw::ops::kMaxWindowMeasure;

/// The windows along one direction of an image.
struct Direction {
  size_t extent;
  size_t size;
  size_t stride;
  size_t padding;
  size_t count;
};

Direction direction_of(const Invocation& call, const Window& window, Extents plane, size_t direction) {
  const std::string_view way = direction == 0 ? "vertical" : "horizontal";
  const auto measure = [&](std::string_view what, const std::array<int, 2>& values, int least) {
    if (values[direction] < least || values[direction] > kMaxWindowMeasure) {
      call.reject(StatusCode::INVALID_ARGUMENT, "the {} {} must be from {} to {}, but is {}", way, what, least,
                  kMaxWindowMeasure, values[direction]);
    }
    return static_cast<size_t>(values[direction]);
  };
  const size_t size = measure("size of the window", window.size, 1);
  const size_t stride = measure("stride", window.stride, 1);
  const size_t padding = measure("padding", window.padding, 0);
  const size_t padded = plane[direction] + 2 * padding;
  if (padded < size || padded > tw::kMaxDimension) {
    call.reject(StatusCode::SHAPE_MISMATCH,
                "the {} size of the padded image must be from the window's, {}, to {}, but is {}", way, size,
                tw::kMaxDimension, padded);
  }
  return {plane[direction], size, stride, padding, (padded - size) / stride + 1};
}

/// The dimensions before the height and the width.
Extents planes_of(const Invocation& call, const TensorBase& images) {
  const size_t rank = images.shape().size();
  if (rank != 2 && rank != 4) {
    call.reject(StatusCode::SHAPE_MISMATCH, "the input must be (H, W) or (N, C, H, W), but is {}",
                describe_shape(images.shape()));
  }
  return Extents(images.shape()).first(rank - 2);
}

void require_shape(const Invocation& call, std::string_view what, const TensorBase& tensor, Extents shape) {
  const tw::jit::ResultShape wanted{shape};
  if (wanted.matches(tensor.shape())) return;
  call.reject(StatusCode::SHAPE_MISMATCH, "the {} must have the shape {}, but has {}", what,
              describe_shape(wanted.joined()), describe_shape(tensor.shape()));
}

}  // namespace

StatusCode Convolution::SetWeight(const TensorBase& source) noexcept {
  if (const StatusCode status = weight.Set(source); status != StatusCode::SUCCESS || is_bias_given) return status;
  return guarded([&] {
    bias.tensor = tw::jit::allocate_on(tw::jit::device_of(weight.tensor), source, {source.shape()[0]});
    bias.tensor.zero();
  });
}

StatusCode Convolution::Run(const TensorBase& input, TensorBase& output) const noexcept {
  return guarded([&] {
    const Invocation call("Convolution2D", output);
    if (in_channels < 1 || out_channels < 1) {
      call.reject(StatusCode::INVALID_ARGUMENT, "the counts of channels must be positive, but are {} and {}",
                  in_channels, out_channels);
    }
    const size_t channels = in_channels;
    const size_t filters = out_channels;
    const Extents shape = input.shape();
    if (shape.size() != 4 || shape[1] != channels)
      call.reject(StatusCode::SHAPE_MISMATCH, "the input must be (N, {}, H, W), but is {}", channels,
                  describe_shape(input.shape()));
    const Direction down = direction_of(call, window, shape.last(2), 0);
    const Direction across = direction_of(call, window, shape.last(2), 1);
    require_shape(call, "weight", call.stored(weight, "SetWeight"),
                  std::array{filters, channels, down.size, across.size});
    require_shape(call, "bias", call.stored(bias, "SetBias"), std::array{filters});
    call.run({.key = {{Kind::Convolution}}},
             {shape[0], channels, down.extent, across.extent, filters, down.size, across.size, down.stride,
              across.stride, down.padding, across.padding},
             {&input, &weight.tensor, &bias.tensor}, {std::array{shape[0], filters, down.count, across.count}});
  });
}

StatusCode RunPool(Pooling pooling, const Window& window, const TensorBase& input, TensorBase& output) noexcept {
  return guarded([&] {
    const Kind kind = pooling == Pooling::Max ? Kind::MaxPool : Kind::AveragePool;
    const Invocation call(operator_name(kind), output);
    const Extents planes = planes_of(call, input);
    const Direction down = direction_of(call, window, Extents(input.shape()).last(2), 0);
    const Direction across = direction_of(call, window, Extents(input.shape()).last(2), 1);
    call.run({.key = {{kind}}},
             {1, product_of(planes), down.extent, across.extent, 1, down.size, across.size, down.stride, across.stride},
             {&input}, {planes, std::array{down.count, across.count}});
  });
}

StatusCode RunGlobalPool(Pooling pooling, const TensorBase& input, TensorBase& output) noexcept {
  return guarded([&] {
    const Kind kind = pooling == Pooling::Max ? Kind::RowMax : Kind::RowMean;
    const Invocation call(operator_name(kind), output);
    const Extents planes = planes_of(call, input);
    constexpr std::array<size_t, 3> kOnes{1, 1, 1};
    call.run({.key = {{kind}}}, {product_of(planes), product_of(Extents(input.shape()).last(2))}, {&input},
             {planes, Extents(kOnes).subspan(planes.size())});
  });
}

}  // namespace tilewright::jit::detail
