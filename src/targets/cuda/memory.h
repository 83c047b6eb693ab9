#pragma once

#include "targets/cuda/writer.h"

// Declarations of locals, and accesses of single places. None of these looks at a place's mask.
//
// A local is normally an array of its own type. The CUDA compiler gives each element a register, so two 16-bit elements
// would have to be merged for each instruction that takes them as one word. Such a local is "packed" instead: it is an
// array of `u32`, and it is the accesses of single elements that shift and mask.

namespace tw::cuda {

/// Locals that have 4-bit elements, are seen in two types, move as vectors of narrow elements, or are words to an
/// instruction.
BufferSet packed_locals(const Block& body);
void declare_local(Writer& writer, const Buffer& buffer);

Code read_element(Writer& writer, const Expr& place);
void write_element(Writer& writer, const Expr& place, const Code& value);

/// The `index`th field of `width` bits, at most 32, of a packed local.
Code read_field(Writer& writer, const Buffer& buffer, const Expr& index, int width);
void write_field(Writer& writer, const Buffer& buffer, const Expr& index, int width, const Code& bits);

/// A pointer to the element, or to its byte if it has four bits.
Code pointer_to(Writer& writer, const Expr& place);
/// A `u32` address in the shared window.
Code shared_address(Writer& writer, const Expr& place);
/// The bytes before a shared buffer.
int64_t shared_offset(const Writer& writer, const Buffer& buffer);
/// The place's offset in units of `width` bits, which must divide it.
Expr offset_in_units(const Writer& writer, const Expr& place, int width);

/// Consecutive 32-bit registers of a local.
struct Registers {
  Code pointer;
  DType dtype;
};
Registers registers_at(Writer& writer, const Expr& place);

}  // namespace tw::cuda
