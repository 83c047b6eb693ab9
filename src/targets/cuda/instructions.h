#pragma once

#include "targets/cuda/writer.h"

namespace tw::cuda {

void write_instruction(Writer& writer, const Instruction& instruction);
void write_tensor_copy(Writer& writer, const TensorCopy& copy);

/// The kernel's parameter that holds a tensor map.
std::string tensor_map_name(int64_t index);

}  // namespace tw::cuda
