#pragma once

#include "targets/cuda/writer.h"

namespace tw::cuda {

/// One instruction where the device has it, for a vector too; otherwise a loop of compare-and-swap.
void write_atomic(Writer& writer, const Atomic& atomic);

}  // namespace tw::cuda
