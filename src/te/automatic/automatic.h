#pragma once

#include "ir/function.h"
#include "te/automatic/hardware.h"
#include "te/tensor.h"

namespace tw::driver {
struct Target;
}

namespace tw::te {

Hardware hardware_of(const driver::Target& target);

/// Tile IR that computes the computed tensors among `arguments`, with no schedule from the user. Its parameters are the
/// arguments, in order. Producers and epilogues are fused, and what is left between kernels is scratch.
Function schedule_automatically(const std::string& name, const std::vector<Argument>& arguments,
                                const Hardware& hardware);

}  // namespace tw::te
