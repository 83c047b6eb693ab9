#pragma once

#include "targets/cuda/writer.h"

namespace tw::cuda {

/// A scalar expression.
Code print(Writer& writer, const Expr& expr);
/// The call of an `Op::Extern`, with whatever type its function returns.
Code extern_call(Writer& writer, const Expr& expr);
/// Whether the unit holds source of the user's, and with it the toolkit's types.
bool imports_source(const Function& function);

/// `thread / 32` as one value for the whole warp, which lets the assembler use uniform registers.
/// Null if the block holds a partial warp.
Expr warp_index(Writer& writer);

}  // namespace tw::cuda
