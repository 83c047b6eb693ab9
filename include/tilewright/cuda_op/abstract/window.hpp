#pragma once

#include <array>

#include "cuda_op/abstract/operator.hpp"

// What convolutions and pools share.

namespace tilewright::jit::detail {

/// Each pair is vertical, then horizontal.
struct Window {
  std::array<int, 2> size{};
  std::array<int, 2> stride{};
  std::array<int, 2> padding{};
};

enum class Pooling : std::uint8_t { Max, Average };

StatusCode RunPool(Pooling pooling, const Window& window, const TensorBase& input, TensorBase& output) noexcept;
StatusCode RunGlobalPool(Pooling pooling, const TensorBase& input, TensorBase& output) noexcept;

}  // namespace tilewright::jit::detail
