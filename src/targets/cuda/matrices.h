#pragma once

#include "targets/cuda/writer.h"

// The instructions of the tensor cores.

namespace tw::cuda {

/// `Opcode::LoadMatrix` or `Opcode::StoreMatrix`.
void write_matrix_move(Writer& writer, const Instruction& instruction);
void write_mma(Writer& writer, const Expr& accumulator, const Expr& a, const Expr& b);
void write_sparse_mma(Writer& writer, const Instruction& instruction);
void write_wgmma(Writer& writer, const Wgmma& wgmma);
/// With `rewrites`, an instruction that changes nothing defines each register.
void write_pin(Writer& writer, const Buffer& local, bool rewrites);

}  // namespace tw::cuda
