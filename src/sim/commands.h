#pragma once

#include "sim/state.h"

namespace tw::sim {

/// Computes the command's operands. It writes no memory and no variable.
void evaluate_operands(const Turn& turn);

/// The lanes in which the first operand holds.
LaneMask lanes_that_pass(const Turn& turn);

/// How a command leaves its lanes.
struct Outcome {
  /// These must try it again.
  LaneMask stalled = 0;
  /// If not null, all go on once this is over.
  SharedMeeting meeting;
};

/// Runs a command that does not jump and that each warp does by itself. Requires: its operands are evaluated.
Outcome perform(const Turn& turn);

}  // namespace tw::sim
