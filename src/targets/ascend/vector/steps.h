#pragma once

#include "ir/context.h"
#include "targets/ascend/vector/element_loop.h"

// A loop as a list of vector instructions on values that have no storage yet. Each value is computed only over the
// dimensions that it depends on: in `x[i, j] * rsqrt(sum[i]) * gain[j]`, the root is taken once for each row.

namespace tw::ascend {

/// A bit for each of a loop's dimensions.
using Dimensions = uint32_t;

/// A step's result, read as a type of its width.
struct StepValue {
  size_t step = 0;
  DType dtype = DType::F32;
};

struct VectorStep {
  enum class Kind : uint8_t {
    /// The elements at `lanes`, which cost nothing.
    Tile,
    /// The element-wise `function` of the inputs.
    Map,
    /// The input's bits, repeated along the dimensions that it lacks.
    Move,
    /// A block of copies of each of the input's elements.
    Spread,
    /// 0, 1, 2 and so on.
    Count,
    /// From `lanes`, at the input's offsets plus the option.
    Gather,
    /// This and the next give one bit for each element, and have the type Bool.
    Compare,
    Logic,
    /// Inputs: bits, then one or two values.
    Select,
    /// Writes the input to `lanes`.
    Store,
  };

  Kind kind = Kind::Map;
  DType dtype = DType::F32;
  Dimensions dimensions = 0;
  std::string function;
  std::vector<StepValue> inputs;
  std::vector<PipeArgument> options;
  /// Its strides are for all of the loop's dimensions.
  Lanes lanes;
  /// Each element fills a block, so it can stand for a whole row.
  bool is_spread = false;
  /// The function adds to the last input.
  bool accumulates = false;
};

struct VectorRules {
  /// Functions may lose the relative accuracy of small results, and a quotient may become a product.
  bool fast_math = false;
  /// The program is in the NPU's dialect, where `Min` and `Max` are the hardware's, whatever they make of a NaN.
  bool is_npu = false;
};

/// Requires: the loop is refined, and `lanes_in_place` finds each destination. Throws `NotVectorizable`.
[[nodiscard]] std::vector<VectorStep> select_steps(const ElementLoop& loop, const Facts& inside,
                                                   const VectorRules& rules);

struct VectorCode {
  /// Computes what depends on nothing but the loop's indices. It may run once, at any earlier time.
  Block tables;
  Block body;
  /// Of the temporaries that both allocate.
  int64_t bytes = 0;
};

/// Gives the steps storage, writing results straight to their destinations where nothing is lost by it.
[[nodiscard]] VectorCode schedule_steps(std::vector<VectorStep> steps, const ElementLoop& loop, const Facts& facts,
                                        bool makes_tables);

}  // namespace tw::ascend
