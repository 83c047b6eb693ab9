#pragma once

#include "targets/cuda/writer.h"

namespace tw::cuda {

/// Prints the statements of the writer's kernel.
void write_body(Writer& writer);

}  // namespace tw::cuda
