#pragma once

#include "ir/function.h"
#include "te/automatic/group.h"
#include "te/automatic/hardware.h"

namespace tw::te::automatic {

using Step = std::variant<Group, Sweep>;

/// Divides all that `outputs` need into kernels, in the order of their launches, and adds the tensors between them to
/// the function's scratch. Requires: the function has its parameters and symbols.
std::vector<Step> partition(Function& function, const std::vector<Operation>& outputs, const Hardware& hardware);

/// If a long reduction has too few elements to fill the machine: a stage that reduces stretches of it, and then those
/// that join them. Otherwise none. Unless the reducer is a combiner, the terms keep their order, so the first of two
/// equal ones still wins.
std::vector<Stage> split_reduction(const Stage& stage, const Hardware& hardware);

}  // namespace tw::te::automatic
