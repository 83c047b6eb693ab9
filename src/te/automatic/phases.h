#pragma once

#include "te/automatic/group.h"

namespace tw::te::automatic {

/// A group whose values are chosen by the remainders of some axes, as in `select(i % 2 == 0, a + b, a - b)`. One point
/// can then compute a whole period: the choices vanish, and the phases share their loads and partial results.
class Phases {
 public:
  /// The last axis is left to vectors. There is one phase if the group has a reduction, or unless `unrolls`.
  Phases(const Group& group, bool unrolls);

  [[nodiscard]] int64_t count() const;
  /// The group's axes, counting whole periods.
  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }
  /// All the group's work at one point of those axes.
  [[nodiscard]] Block body(const Expr& inside) const;

 private:
  struct Cycle {
    Axis axis;
    int64_t period = 1;
    /// Which period a point computes.
    Expr turn;
  };

  const Group& group_;
  std::vector<Cycle> cycles_;
  std::vector<Axis> axes_;
};

}  // namespace tw::te::automatic
