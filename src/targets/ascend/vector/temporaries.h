#pragma once

#include <map>

#include "targets/ascend/vector/steps.h"

namespace tw::ascend {

/// One repeat of `Brcb` takes so many elements.
constexpr int64_t kSpreadElements = 8;

/// The storage of the values of a loop's steps. A temporary is row-major over its dimensions. Its rows are padded to
/// the same `granule` of elements whatever its type, so that all values over the same dimensions, and their bits, have
/// their elements in the same positions.
class Temporaries {
 public:
  /// Their `Allocate`s are added to `out`.
  Temporaries(Box box, int64_t granule, std::string name, Span span, Block& out)
      : box_(std::move(box)), granule_(granule), name_(std::move(name)), span_(std::move(span)), out_(out) {}

  struct Layout {
    /// For each of the loop's dimensions.
    std::vector<int64_t> strides;
    /// From the first element to the last, or to the end of the last row.
    Extent flat = Extent::of(1);
  };

  [[nodiscard]] Layout layout_of(Dimensions dimensions) const;
  [[nodiscard]] Box box_of(Dimensions dimensions) const;
  /// With the padding of its rows.
  [[nodiscard]] Box padded_box_of(Dimensions dimensions) const;
  /// Whether a tile's elements lie as a temporary's would, with nothing between them.
  [[nodiscard]] bool is_flat(const Lanes& lanes, Dimensions dimensions) const;

  /// One that is free, or else a new one. Bool stands for one bit for each element.
  Lanes take(DType dtype, Dimensions dimensions, bool is_spread = false);
  void release(const Buffer& tile);
  [[nodiscard]] int64_t allocated_bytes() const { return allocated_bytes_; }

 private:
  Box box_;
  int64_t granule_;
  std::string name_;
  Span span_;
  Block& out_;
  std::map<std::pair<DType, int64_t>, std::vector<Buffer>> spare_;
  int64_t allocated_bytes_ = 0;
};

}  // namespace tw::ascend
