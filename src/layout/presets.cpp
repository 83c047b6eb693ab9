#include "layout/presets.h"

#include <algorithm>
#include <limits>

#include "support/arithmetic.h"

namespace tw {
namespace {

/// Tries every way to factor the threads over the axes.
class BlockedSearch {
 public:
  BlockedSearch(const Shape& shape, const Coalescing& coalescing) : shape_(shape), coalescing_(coalescing) {
    order_.push_back(coalescing.axis);
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
      if (axis != coalescing.axis && shape[axis] > 1) order_.push_back(axis);
    }
  }

  Layout run(int64_t threads) {
    Digits digits;
    extend(digits, threads);
    Layout layout{shape_, {{coalescing_.vector, coalescing_.axis, 1}}, normalized(best_)};
    for (const Digit& digit : best_) {
      const int64_t covered = digit.stride * digit.extent;
      layout.registers.push_back({ceil_div(shape_[digit.axis], covered), digit.axis, covered});
    }
    layout.registers = normalized(layout.registers);
    return layout;
  }

 private:
  void extend(Digits& digits, int64_t threads) {
    if (digits.size() == order_.size()) {
      const double cost = cost_of(digits);
      if (cost < best_cost_) {
        best_cost_ = cost;
        best_ = digits;
      }
      return;
    }
    const int axis = order_[digits.size()];
    const bool is_last = digits.size() + 1 == order_.size();
    for (int64_t extent = threads; extent >= (is_last ? threads : 1); --extent) {
      if (threads % extent != 0) continue;
      digits.push_back({extent, axis, digits.empty() ? coalescing_.vector : 1});
      extend(digits, threads / extent);
      digits.pop_back();
    }
  }

  /// Registers, weighted by how much of each 32-byte sector a row of threads would waste.
  [[nodiscard]] double cost_of(const Digits& digits) const {
    double registers = 1;
    for (const Digit& digit : digits) {
      registers *= static_cast<double>(ceil_div(shape_[digit.axis], digit.stride * digit.extent));
    }
    const Digit& inner = digits.front();
    const int64_t run = std::min(std::min(inner.extent, coalescing_.threads) * inner.stride, shape_[inner.axis]);
    const double excess = inner.extent > coalescing_.threads ? 1e-5 * static_cast<double>(inner.extent) : 0;
    return registers * (1 + 256 / static_cast<double>(run * coalescing_.element_bits) + excess);
  }

  const Shape& shape_;
  const Coalescing& coalescing_;
  std::vector<int> order_;
  Digits best_;
  double best_cost_ = std::numeric_limits<double>::infinity();
};

Layout normal(const Shape& shape, const Digits& registers, const Digits& threads) {
  return {shape, normalized(registers), normalized(threads)};
}

}  // namespace

Layout blocked(const Shape& shape, int64_t threads, const Coalescing& coalescing) {
  return BlockedSearch(shape, coalescing).run(threads);
}

Layout held_whole(const Shape& shape, int64_t threads) {
  Digits registers;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) registers.push_back({shape[axis], axis, 1});
  return normal(shape, registers, {{threads}});
}

std::optional<Layout> dealt(const Shape& shape, int64_t threads) {
  const int64_t size = product(shape);
  std::vector<Move> moves;
  int64_t stride = 1;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    moves.push_back({0, stride, axis == 0 ? 0 : shape[axis], axis, 1});
    stride *= shape[axis];
  }
  return moved(normal({size}, {{ceil_div(size, threads), 0, threads}}, {{threads, 0, 1}}), moves, shape);
}

Layout accumulator_layout(int64_t m, int64_t n, const WarpGrid& warps) {
  const int64_t strips = ceil_div(m, 16 * warps.rows);
  const int64_t blocks = ceil_div(n, 8 * warps.columns);
  return normal({m, n}, {{2, 1, 1}, {2, 0, 8}, {blocks, 1, 8}, {strips, 0, 16 * warps.rows}},
                {{4, 1, 2}, {8, 0, 1}, {warps.rows, 0, 16}, {warps.columns, 1, 8 * blocks}, {warps.copies}});
}

Layout left_operand_layout(const Shape& shape, int k_axis, int64_t packed, const WarpGrid& warps) {
  const int m_axis = 1 - k_axis;
  return normal(shape,
                {{packed, k_axis, 1},
                 {2, m_axis, 8},
                 {shape[k_axis] / (4 * packed), k_axis, 4 * packed},
                 {ceil_div(shape[m_axis], 16 * warps.rows), m_axis, 16 * warps.rows}},
                {{4, k_axis, packed}, {8, m_axis, 1}, {warps.rows, m_axis, 16}, {warps.columns * warps.copies}});
}

Layout right_operand_layout(const Shape& shape, int k_axis, int64_t packed, const WarpGrid& warps) {
  const int n_axis = 1 - k_axis;
  const int64_t blocks = ceil_div(shape[n_axis], 8 * warps.columns);
  return normal(
      shape, {{packed, k_axis, 1}, {shape[k_axis] / (4 * packed), k_axis, 4 * packed}, {blocks, n_axis, 8}},
      {{4, k_axis, packed}, {8, n_axis, 1}, {warps.rows}, {warps.columns, n_axis, 8 * blocks}, {warps.copies}});
}

}  // namespace tw
