#pragma once

#include "te/automatic/contraction.h"
#include "te/automatic/stage.h"

namespace tw::te::automatic {

/// A grouped convolution that reads a copy of its images, with the channels last.
struct GroupedImages {
  Stage copy;
  FusedSum sum;
};

/// Nothing unless TMA can load the patches of such a copy, and neither it nor threads suit those of the images.
/// Lowering makes the copy by itself where there are no groups.
std::optional<GroupedImages> with_channels_last(const FusedSum& sum);

}  // namespace tw::te::automatic
