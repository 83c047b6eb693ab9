#include "ascend_host/vector_unit.h"

#include <algorithm>

#include "ascend_host/numbers.h"

namespace ascend_host {
namespace {

int64_t repeats_of(const Site& site, const Extent& extent, int widest) {
  if (!extent.is_count) {
    require_within(site, "the number of repeats", extent.number, 0, UINT8_MAX);
    return extent.number;
  }
  // No operand has more elements than UB has bits.
  require_within(site, "the count", extent.number, 0, int64_t{192} * 1024 * 8);
  return ceil_div(extent.number * widest, kRepeatBytes);
}

Ranges runs_in(const Site& site, const Mask& mask, int64_t lanes) {
  if (!mask.bits) {
    require_within(site, "the mask", mask.leading, 1, std::min<int64_t>(lanes, 128));
    return {{0, mask.leading}};
  }
  Ranges runs;
  for (int64_t lane = 0; lane < 128; ++lane)
    append(runs, lane, static_cast<int64_t>(mask.bits[lane / 64] >> lane % 64 & 1));
  require(site, !runs.empty() && runs.back().end <= lanes, "the mask must choose among the first {} lanes", lanes);
  return runs;
}

}  // namespace

VectorInstruction::VectorInstruction(const Site& site, const Extent& extent, int widest)
    : Instruction(site, PIPE_V, repeats_of(site, extent, widest)),
      lanes(kRepeatBytes / widest),
      repeats(repeats_of(site, extent, widest)),
      is_count_(extent.is_count),
      runs_(is_count_ ? Ranges{{0, lanes}} : runs_in(site, extent.mask, lanes)),
      last_runs_(is_count_ ? Ranges{{0, extent.number - (repeats - 1) * lanes}} : runs_) {}

Ranges VectorInstruction::use(Use use, const char* name, const Operand& operand) {
  Ranges ranges;
  if (operand.is_scalar) return ranges;
  require_in(site, name, operand.tensor, Memory::Ub);
  require_within(site, "a block stride", operand.block_stride, 0, operand.most_block_stride);
  require_within(site, "a repeat stride", operand.repeat_stride, 0, operand.most_repeat_stride);
  const int64_t size = operand.tensor.element_bytes, per_block = kBlockBytes / size;
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    for (const Range& run : runs_of(repeat)) {
      for (int64_t lane = run.begin, next = 0; lane < run.end; lane = next) {
        next = operand.block_stride == 1 ? run.end : std::min(round_up(lane + 1, per_block), run.end);
        append(ranges, address_of(operand, repeat, lane), (next - lane) * size);
      }
    }
  }
  touch(use, operand.tensor, ranges);
  return ranges;
}

void VectorInstruction::read(const char* name, const Operand& operand, const Ranges& written, Overlap overlap) {
  require_apart(name, use(Use::Read, name, operand), written, overlap);
}

void VectorInstruction::require_apart(const char* name, const Ranges& read, const Ranges& written,
                                      Overlap overlap) const {
  if (!intersect(read, written)) return;
  require(site, overlap != Overlap::Never, "{} and the destination must not overlap", name);
  if (read == written) {
    require(site, overlap == Overlap::Accumulating || total_bytes(merged(read)) == total_bytes(read),
            "{} reads what an earlier repeat wrote, which only the second source of some operations may", name);
    return;
  }
  require(site, overlap == Overlap::SameStart && read.front().begin == written.front().begin,
          "{} and the destination overlap, but do not coincide", name);
}

int64_t VectorInstruction::address_of(const Operand& operand, int64_t repeat, int64_t lane) const {
  const int64_t size = operand.tensor.element_bytes, offset = lane * size;
  if (is_count_) return operand.tensor.at + repeat * lanes * size + offset;
  const int64_t block = repeat * operand.repeat_stride + offset / kBlockBytes * operand.block_stride;
  return operand.tensor.at + block * kBlockBytes + offset % kBlockBytes;
}

uint64_t VectorInstruction::get(const Operand& operand, int64_t repeat, int64_t lane) const {
  if (operand.is_scalar) return operand.bits;
  return load_bits(bytes(operand.tensor, address_of(operand, repeat, lane)), operand.tensor.element_bytes);
}

void VectorInstruction::put(const Operand& operand, int64_t repeat, int64_t lane, uint64_t bits) const {
  store_bits(bytes(operand.tensor, address_of(operand, repeat, lane)), operand.tensor.element_bytes, bits);
}

}  // namespace ascend_host
