#pragma once

#include "targets/ascend/vector/element_loop.h"

// How vector instructions reach the places of a loop. `inside` is what holds in the loop's body.

namespace tw::ascend {

/// The place's elements, with a stride for each of the loop's dimensions, if instructions can take them where they
/// are: along the last dimension that moves them they are contiguous, and each such row starts on a block boundary.
[[nodiscard]] std::optional<Lanes> lanes_in_place(const Expr& element, const ElementLoop& loop, const Facts& inside);

/// Whether no two points of the box, whatever the mask, have the same indices.
[[nodiscard]] bool is_one_to_one(const Expr& element, const ElementLoop& loop);

/// The value at the loop's first point of an I32 that goes up by one from each element of a temporary to the next.
[[nodiscard]] std::optional<Expr> first_of_run(const Expr& index, const ElementLoop& loop);

/// What `Gather` needs to load an unmasked place.
struct GatherPlan {
  Lanes source;
  /// Bytes from the source's start, as an I32 that varies and one that does not.
  Expr offsets;
  Expr base;
};

[[nodiscard]] GatherPlan plan_gather(const Expr& element, const ElementLoop& loop, const Facts& inside, bool is_npu);

/// The bytes that hold one bit for each point of the loop, from a block boundary and in order within each row, if bit
/// `bit` of the byte `element` is that. Its strides count bits.
[[nodiscard]] std::optional<Lanes> packed_bits(const Expr& element, const Expr& bit, const ElementLoop& loop,
                                               const Facts& inside);

class NeedsSingleRows : public NotVectorizable {
 public:
  NeedsSingleRows() : NotVectorizable("the rows of its mask do not follow each other") {}
};

/// For a loop that packs eight comparisons into each byte, a loop over the comparisons. Its one assignment has a Bool
/// value for a U8 place, and means the bit that the last variable has modulo 8.
[[nodiscard]] std::optional<ElementLoop> as_packed_comparison(const ElementLoop& loop, const Facts& inside);

/// A loop over whole, aligned rows of the assignment's destination that does the same. Its value and mask must stay
/// valid at any point of the box. Nothing unless each index moves with at most one variable, by a constant step.
[[nodiscard]] std::optional<ElementLoop> over_destination(const ElementLoop& loop, const Assignment& assignment,
                                                          const Facts& facts);

}  // namespace tw::ascend
