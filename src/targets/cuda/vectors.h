#pragma once

#include "targets/cuda/writer.h"

// CUDA has no vector arithmetic, only vector moves. So consecutive elements in global and shared memory are loaded into
// packed locals first; the arithmetic is then printed lane by lane, or pair by pair; and the words are stored together.

namespace tw::cuda {

/// A store of a scalar or a vector.
void write_store(Writer& writer, const Expr& place, const Expr& value);
/// Declares a scalar or vector variable, and sets it.
void write_let(Writer& writer, const Var& var, const Expr& value);
/// Declares a packed local that holds zeros, and returns the place of all its lanes.
Expr declare_temporary(Writer& writer, const std::string& name, DType dtype, int lanes);

Expr lane_of(const Expr& expr, int lane);
/// Whether the place is a run of a power of two of elements, under one mask. Outside locals it is then aligned
/// to its size, or to 16 bytes.
bool is_contiguous(const Expr& place);
/// Prints the vector loads in `value`, and returns it with locals in their stead.
Expr staged(Writer& writer, const Expr& value);
/// The bits of lanes `first` to `first + count - 1` of a staged value, as `u32` words.
std::vector<Code> words_of(Writer& writer, const Expr& value, int first, int count);

}  // namespace tw::cuda
