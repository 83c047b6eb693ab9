#include <algorithm>

#include "ascend_host/numbers.h"
#include "ascend_host/vector_unit.h"

namespace ascend_host {
namespace {

using AscendC::CMPMODE;
using AscendC::SELMODE;
using Overlap = VectorInstruction::Overlap;

constexpr unsigned kPlain = 0b1, kRounding = 0b111110, kOdd = 0b1000000;

struct Conversion {
  Type from;
  Type to;
  /// A bit for each RoundMode.
  unsigned modes;
};

constexpr Conversion kConversions[] = {
    {Type::Half, Type::Float, kPlain},
    {Type::Bfloat16, Type::Float, kPlain},
    {Type::I16, Type::Float, kPlain},
    {Type::I8, Type::Half, kPlain},
    {Type::U8, Type::Half, kPlain},
    {Type::I32, Type::I16, kPlain},
    {Type::I32, Type::I64, kPlain},
    {Type::I64, Type::I32, kPlain},
    {Type::Float, Type::Bfloat16, kRounding},
    {Type::Float, Type::Float, kRounding},
    {Type::Float, Type::I16, kRounding},
    {Type::Float, Type::I32, kRounding},
    {Type::Float, Type::I64, kRounding},
    {Type::Half, Type::I16, kRounding},
    {Type::Half, Type::I32, kRounding},
    {Type::Bfloat16, Type::I32, kRounding},
    {Type::I64, Type::Float, kRounding},
    {Type::Float, Type::Half, kPlain | kRounding | kOdd},
    {Type::Half, Type::I8, kPlain | kRounding},
    {Type::Half, Type::U8, kPlain | kRounding},
    {Type::I16, Type::Half, kPlain | kRounding},
    {Type::I32, Type::Float, kPlain | kRounding},
    {Type::I32, Type::Half, kPlain | kRounding},
};

bool holds(CMPMODE mode, double a, double b) {
  const bool results[] = {(a < b), (a > b), a == b, a <= b, a >= b, a != b};
  return results[static_cast<int>(mode)];
}

bool is_half_or_float(Type type) { return type == Type::Half || type == Type::Float; }

/// A tensor's first bytes, checked and recorded as an operand.
Ranges use_start(Instruction& instruction, Use use, const char* name, const Tensor& tensor, int64_t bytes) {
  require_in(instruction.site, name, tensor, Memory::Ub);
  Ranges ranges;
  append(ranges, tensor.at, bytes);
  instruction.touch(use, tensor, ranges);
  return ranges;
}

}  // namespace

void compute(const Site& site, Op op, const Extent& extent, const Operand& dst, const Operand& a, const Operand& b) {
  const Type type = dst.tensor.type, source = a.tensor.type;
  if (op == Op::ShiftLeft || op == Op::ShiftRight) {
    require_within(site, "the shift", static_cast<int64_t>(decode(type, b.bits)), 0, 8 * dst.tensor.element_bytes);
  }
  VectorInstruction instruction(site, extent, dst.tensor.element_bytes);
  const Ranges written = instruction.use(Use::Write, "the destination", dst);
  const Overlap overlap = type == source ? Overlap::SameLanes : Overlap::Never;
  instruction.read("the first source", a, written, overlap);
  const bool can_accumulate = op <= Op::Or && op != Op::Div && dst.repeat_stride == 0 && dst.block_stride != 0;
  instruction.read("the second source", b, written, can_accumulate ? Overlap::Accumulating : overlap);
  instruction.for_each_lane([&](int64_t repeat, int64_t lane) {
    const double old = op == Op::MulAddDst ? decode(type, instruction.get(dst, repeat, lane)) : 0;
    const double result = apply(op, type, decode(source, instruction.get(a, repeat, lane)),
                                decode(source, instruction.get(b, repeat, lane)), old);
    instruction.put(dst, repeat, lane, encode(type, result));
  });
}

void cast(const Site& site, AscendC::RoundMode mode, const Extent& extent, const Operand& dst, const Operand& src) {
  const Type from = src.tensor.type, to = dst.tensor.type;
  const auto* conversion =
      std::ranges::find_if(kConversions, [&](const Conversion& entry) { return entry.from == from && entry.to == to; });
  require(site, conversion != std::end(kConversions), "there is no cast from {} to {}", name_of(from), name_of(to));
  constexpr const char* kModes[] = {"NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD"};
  require(site, (conversion->modes >> static_cast<int>(mode) & 1) != 0, "a cast from {} to {} cannot use CAST_{}",
          name_of(from), name_of(to), kModes[static_cast<int>(mode)]);
  VectorInstruction instruction(site, extent, std::max(bytes_of(from), bytes_of(to)));
  const std::optional<float> scale = from == Type::I32 && to == Type::Half ? instruction.core.deq_scale : 1.0F;
  require(site, scale.has_value(), "a cast from int32_t to half needs SetDeqScale first");
  const Overlap overlap = bytes_of(to) > bytes_of(from)   ? Overlap::Never
                          : bytes_of(to) < bytes_of(from) ? Overlap::SameStart
                                                          : Overlap::SameLanes;
  instruction.read("the source", src, instruction.use(Use::Write, "the destination", dst), overlap);
  instruction.for_each_lane([&](int64_t repeat, int64_t lane) {
    instruction.put(dst, repeat, lane, convert(to, from, instruction.get(src, repeat, lane), mode, *scale));
  });
}

void set_deq_scale(const Site& site, float scale) { Instruction(site, PIPE_V, 1).core.deq_scale = scale; }

void compare(const Site& site, CMPMODE mode, const Extent& extent, const Tensor& dst, const Operand& a,
             const Operand& b) {
  const Type type = a.tensor.type;
  const int size = a.tensor.element_bytes;
  require(site, is_half_or_float(type) || (type == Type::I32 && mode == CMPMODE::EQ),
          "it takes half and float, and int32_t for EQ only, but this is {}", name_of(type));
  require(site, !extent.is_count || extent.number * size % kRepeatBytes == 0,
          "the count covers {} bytes, which is not a multiple of 256", extent.number * size);
  // The hardware ignores the mask.
  VectorInstruction instruction(site, {extent.is_count, extent.number, kRepeatBytes / size}, size);
  const Ranges written =
      use_start(instruction, Use::Write, "the destination", dst, instruction.repeats * instruction.lanes / 8);
  instruction.read("the first source", a, written, Overlap::SameStart);
  instruction.read("the second source", b, written, Overlap::SameStart);
  unsigned pending = 0;
  instruction.for_each_lane([&](int64_t repeat, int64_t lane) {
    const bool bit =
        holds(mode, decode(type, instruction.get(a, repeat, lane)), decode(type, instruction.get(b, repeat, lane)));
    pending = pending >> 1 | unsigned{bit} << 7;
    if (lane % 8 == 7) *instruction.bytes(dst, dst.at + (repeat * instruction.lanes + lane) / 8) = pending;
  });
}

void select(const Site& site, SELMODE mode, const Extent& extent, const Operand& dst, const Tensor& choices,
            const Operand& a, const Operand& b) {
  require(site, is_half_or_float(a.tensor.type), "it takes half and float, but this is {}", name_of(a.tensor.type));
  require(site, b.is_scalar == (mode == SELMODE::VSEL_TENSOR_SCALAR_MODE),
          "VSEL_TENSOR_SCALAR_MODE is for a scalar as the second source, and the other modes for a tensor");
  VectorInstruction instruction(site, extent, dst.tensor.element_bytes);
  const Ranges written = instruction.use(Use::Write, "the destination", dst);
  instruction.read("the first source", a, written, Overlap::SameLanes);
  instruction.read("the second source", b, written, Overlap::SameLanes);
  const int64_t step = mode == SELMODE::VSEL_CMPMASK_SPR ? 0 : instruction.lanes;
  int64_t bits = 0;
  for (int64_t repeat = 0; repeat < instruction.repeats; ++repeat) {
    bits = std::max(bits, repeat * step + instruction.runs_of(repeat).back().end);
  }
  instruction.require_apart("the mask", use_start(instruction, Use::Read, "the mask", choices, ceil_div(bits, 8)),
                            written, Overlap::Never);
  instruction.for_each_lane([&](int64_t repeat, int64_t lane) {
    const uint8_t byte = *instruction.bytes(choices, choices.at + (repeat * step + lane) / 8);
    instruction.put(dst, repeat, lane, instruction.get((byte >> lane % 8 & 1) != 0 ? a : b, repeat, lane));
  });
}

void move_lanes(const Site& site, const Extent& extent, const Operand& dst, const Operand& src) {
  VectorInstruction instruction(site, extent, dst.tensor.element_bytes);
  instruction.read("the source", src, instruction.use(Use::Write, "the destination", dst), Overlap::SameLanes);
  instruction.for_each_lane(
      [&](int64_t repeat, int64_t lane) { instruction.put(dst, repeat, lane, instruction.get(src, repeat, lane)); });
}

void count_up(const Site& site, const Extent& extent, const Operand& dst, uint64_t first) {
  const Type type = dst.tensor.type;
  // This is no instruction: the scalar pipe writes a whole block, and hands it to the vector pipe with a flag.
  for (int64_t i = 0; extent.is_count && i < kBlockBytes / dst.tensor.element_bytes; ++i) {
    set_value(site, dst.tensor.advanced(i), encode(type, decode(type, first) + static_cast<double>(i)));
  }
  set_flag(site, PIPE_S, PIPE_V, 0);
  wait_flag(site, PIPE_S, PIPE_V, 0);
  VectorInstruction instruction(site, extent, dst.tensor.element_bytes);
  instruction.use(Use::Write, "the destination", dst);
  instruction.for_each_lane([&](int64_t repeat, int64_t lane) {
    const auto index = static_cast<double>(repeat * instruction.lanes + lane);
    instruction.put(dst, repeat, lane, encode(type, decode(type, first) + index));
  });
}

void gather(const Site& site, const Extent& extent, const Operand& dst, const Tensor& src, const Tensor& offsets,
            int64_t base) {
  const int size = src.element_bytes;
  // The count's whole repeats are kept in a byte.
  if (extent.is_count) require_within(site, "the count", extent.number, 0, 256 * kRepeatBytes / size - 1);
  VectorInstruction instruction(site, extent, size);
  require_in(site, "the source", src, Memory::Ub);
  require_within(site, "the base", base, 0, UINT32_MAX);
  const Operand table{offsets, 1, instruction.lanes * offsets.element_bytes / kBlockBytes};
  const Ranges written = instruction.use(Use::Write, "the destination", dst);
  instruction.read("the offsets", table, written, Overlap::Never);
  const auto source_of = [&](int64_t repeat, int64_t lane) {
    return src.at + base + static_cast<int64_t>(instruction.get(table, repeat, lane));
  };
  Ranges read;
  instruction.for_each_lane([&](int64_t repeat, int64_t lane) {
    const int64_t address = source_of(repeat, lane);
    require(site, address % size == 0, "the byte offset {} is not aligned to an element", address - src.at);
    append(read, address, size);
  });
  read = merged(std::move(read));
  instruction.touch(Use::Read, src, read);
  instruction.require_apart("the source", read, written, Overlap::Never);
  instruction.for_each_lane([&](int64_t repeat, int64_t lane) {
    instruction.put(dst, repeat, lane, load_bits(instruction.bytes(src, source_of(repeat, lane)), size));
  });
}

void broadcast_blocks(const Site& site, const Operand& dst, const Tensor& src, int64_t repeats) {
  const int size = src.element_bytes;
  VectorInstruction instruction(site, repeated(kRepeatBytes / size, repeats), size);
  const Ranges written = instruction.use(Use::Write, "the destination", dst);
  instruction.require_apart("the source", use_start(instruction, Use::Read, "the source", src, repeats * 8 * size),
                            written, Overlap::Never);
  instruction.for_each_lane([&](int64_t repeat, int64_t lane) {
    const int64_t element = repeat * 8 + lane * size / kBlockBytes;
    instruction.put(dst, repeat, lane, load_bits(instruction.bytes(src, src.at + element * size), size));
  });
}

void transpose(const Site& site, const Tensor& dst, const Tensor& src) {
  VectorInstruction instruction(site, counted(256), 2);
  instruction.read("the source", {src}, instruction.use(Use::Write, "the destination", {dst}), Overlap::SameLanes);
  uint64_t values[256];
  for (int i = 0; i < 256; ++i) values[i] = instruction.get({src}, 0, i);
  for (int i = 0; i < 256; ++i) instruction.put({dst}, 0, i, values[i % 16 * 16 + i / 16]);
}

}  // namespace ascend_host
