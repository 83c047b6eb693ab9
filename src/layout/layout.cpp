#include "layout/layout.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace tw {
namespace {

void advance(Shape& element, const Digits& digits, int64_t number) {
  for (const Digit& digit : digits) {
    if (digit.axis != kReplicated) element[digit.axis] += number % digit.extent * digit.stride;
    number /= digit.extent;
  }
}

/// Cuts the digit wherever a move starts or ends inside it.
std::optional<Digits> cut(Digit digit, const std::vector<Move>& moves) {
  std::vector<int64_t> edges;
  for (const Move& move : moves) {
    if (move.from_axis == digit.axis) edges.insert(edges.end(), {move.from_stride, move.from_stride * move.extent});
  }
  std::sort(edges.begin(), edges.end());
  Digits pieces;
  for (const int64_t edge : edges) {
    if (edge <= digit.stride || edge >= digit.stride * digit.extent) continue;
    const int64_t low = edge / digit.stride;
    if (edge % digit.stride != 0 || digit.extent % low != 0) return std::nullopt;
    pieces.push_back({low, digit.axis, digit.stride});
    digit = {digit.extent / low, digit.axis, edge};
  }
  pieces.push_back(digit);
  return pieces;
}

std::optional<Digits> moved(const Digits& digits, const std::vector<Move>& moves) {
  Digits result;
  for (const Digit& digit : digits) {
    const std::optional<Digits> pieces = cut(digit, moves);
    if (!pieces) return std::nullopt;
    for (const Digit& piece : *pieces) {
      Digit target{piece.extent};
      for (const Move& move : moves) {
        const bool takes = move.from_axis == piece.axis && piece.stride >= move.from_stride &&
                           (move.extent == 0 || piece.stride < move.from_stride * move.extent);
        if (!takes) continue;
        if (target.axis != kReplicated || piece.stride % move.from_stride != 0) return std::nullopt;
        target = {piece.extent, move.to_axis, piece.stride / move.from_stride * move.to_stride};
      }
      result.push_back(target);
    }
  }
  return result;
}

Digits without_replicas(Digits digits) {
  std::erase_if(digits, [](const Digit& digit) { return digit.axis == kReplicated; });
  return normalized(digits);
}

}  // namespace

int64_t count(const Digits& digits) {
  int64_t result = 1;
  for (const Digit& digit : digits) result *= digit.extent;
  return result;
}

Digits normalized(const Digits& digits) {
  Digits result;
  for (Digit digit : digits) {
    if (digit.extent == 1) continue;
    if (digit.axis == kReplicated) digit.stride = 0;
    if (!result.empty() && result.back().axis == digit.axis &&
        result.back().stride * result.back().extent == digit.stride) {
      result.back().extent *= digit.extent;
    } else {
      result.push_back(digit);
    }
  }
  return result;
}

bool starts_with(const Digits& digits, const Digits& prefix) {
  const Digits whole = normalized(digits);
  const Digits start = normalized(prefix);
  if (start.size() > whole.size()) return false;
  for (size_t i = 0; i < start.size(); ++i) {
    const bool extent_fits =
        i + 1 == start.size() ? whole[i].extent % start[i].extent == 0 : whole[i].extent == start[i].extent;
    if (!extent_fits || whole[i].axis != start[i].axis || whole[i].stride != start[i].stride) return false;
  }
  return true;
}

Shape Layout::element(int64_t thread, int64_t reg) const {
  Shape result(shape.size());
  advance(result, threads, thread);
  advance(result, registers, reg);
  return result;
}

int64_t Layout::reach(int axis) const {
  int64_t result = 1;
  for (const Digits* digits : {&registers, &threads}) {
    for (const Digit& digit : *digits) {
      if (digit.axis == axis) result += (digit.extent - 1) * digit.stride;
    }
  }
  return result;
}

bool Layout::is_padded() const { return count(registers) * count(threads) != product(shape) * replicas(); }

int64_t Layout::replicas() const { return count(threads) / count(without_replicas(threads)); }

std::optional<Layout> moved(const Layout& layout, const std::vector<Move>& moves, const Shape& shape) {
  const std::optional<Digits> registers = moved(layout.registers, moves);
  const std::optional<Digits> threads = moved(layout.threads, moves);
  if (!registers || !threads) return std::nullopt;
  return Layout{shape, without_replicas(*registers), normalized(*threads)};
}

std::optional<Layout> completed(const Layout& layout) {
  Layout result = layout;
  for (int axis = static_cast<int>(layout.shape.size()) - 1; axis >= 0; --axis) {
    Digits chain;
    int64_t needed = layout.shape[axis];
    for (const Digit& digit : layout.threads) {
      if (digit.axis != axis) continue;
      chain.push_back(digit);
      needed = std::max(needed, digit.stride);
    }
    for (Digit& digit : result.registers) {
      if (digit.axis != axis) continue;
      digit.extent = std::min(digit.extent, ceil_div(needed, digit.stride));
      if (digit.extent > 1) chain.push_back(digit);
    }
    std::sort(chain.begin(), chain.end(), [](const Digit& a, const Digit& b) { return a.stride < b.stride; });
    int64_t covered = 1;
    for (const Digit& digit : chain) {
      if (digit.stride % covered != 0) return std::nullopt;
      result.registers.push_back({digit.stride / covered, axis, covered});
      covered = digit.stride * digit.extent;
    }
    result.registers.push_back({ceil_div(layout.shape[axis], covered), axis, covered});
  }
  result.registers = normalized(result.registers);
  return result;
}

Layout reduced(const Layout& layout, int axis) {
  Layout result = layout;
  result.shape[axis] = 1;
  for (Digits* digits : {&result.registers, &result.threads}) {
    for (Digit& digit : *digits) {
      if (digit.axis == axis) digit.axis = kReplicated;
    }
  }
  return {result.shape, without_replicas(result.registers), normalized(result.threads)};
}

}  // namespace tw
