#include "ascend_host/copies.h"

#include <cstring>

#include "ascend_host/machine.h"
#include "ascend_host/numbers.h"

namespace ascend_host {
namespace {

constexpr int64_t kMostCopyBlocks = 4095;
constexpr int64_t kMostPaddedBytes = 2097151;

Ranges rows_of(int64_t start, int64_t count, int64_t bytes, int64_t pitch) {
  Ranges ranges;
  for (int64_t row = 0; row < count; ++row) append(ranges, start + row * pitch, bytes);
  return ranges;
}

pipe_t pipe_of_copy(const Site& site, const Tensor& dst, const Tensor& src) {
  const auto is_buffer = [](const Tensor& tensor) {
    return tensor.memory == Memory::Ub || tensor.memory == Memory::L1;
  };
  require_in(site, "the destination", dst, dst.memory, dst.memory == Memory::Global ? 0 : kBlockBytes);
  require_in(site, "the source", src, src.memory, src.memory == Memory::Global ? 0 : kBlockBytes);
  if (src.memory == Memory::Global && is_buffer(dst)) return PIPE_MTE2;
  if (dst.memory == Memory::Global && is_buffer(src)) return PIPE_MTE3;
  require(site, src.memory == Memory::Ub && dst.memory == Memory::Ub, "there is no such copy from {} to {}",
          name_of(src.memory), name_of(dst.memory));
  return PIPE_V;
}

void transfer(Instruction& instruction, const Tensor& dst, const Ranges& to, const Tensor& src, const Ranges& from) {
  instruction.touch(Use::Read, src, from);
  std::vector<uint8_t> values;
  for (const Range& range : from) {
    values.insert(values.end(), instruction.bytes(src, range.begin), instruction.bytes(src, range.end));
  }
  require(instruction.site, dst.memory != src.memory || to == from || !intersect(to, from),
          "the source and the destination overlap, but do not coincide");
  store(instruction, dst, to, values.data());
}

}  // namespace

void store(Instruction& instruction, const Tensor& dst, const Ranges& ranges, const uint8_t* values) {
  const Atomic atomic = dst.memory == Memory::Global ? instruction.core.atomic : Atomic::None;
  const Type type = instruction.core.atomic_type;
  require(instruction.site, atomic == Atomic::None || type == dst.type,
          "this stores {} while atomic stores of {} are on", name_of(dst.type), name_of(type));
  constexpr Use kUses[] = {Use::Write, Use::AtomicAdd, Use::AtomicMax, Use::AtomicMin};
  instruction.touch(kUses[static_cast<int>(atomic)], dst, ranges);
  const Op op = atomic == Atomic::Max ? Op::Max : atomic == Atomic::Min ? Op::Min : Op::Add;
  for (const Range& range : ranges) {
    uint8_t* bytes = instruction.bytes(dst, range.begin);
    const int64_t length = range.end - range.begin;
    if (atomic == Atomic::None) {
      std::memcpy(bytes, values, length);
    } else {
      for (int64_t i = 0; i < length; i += dst.element_bytes) {
        store_number(type, apply(op, type, load_number(type, bytes + i), load_number(type, values + i), 0), bytes + i);
      }
    }
    values += length;
  }
}

void copy_elements(const Site& site, const Tensor& dst, const Tensor& src, int64_t count) {
  const int64_t bytes = count * dst.element_bytes;
  require(site, bytes % kBlockBytes == 0,
          "{} bytes would be silently rounded down to a multiple of 32; use DataCopyPad", bytes);
  copy_blocks(site, dst, src, {1, bytes / kBlockBytes, 0, 0});
}

void copy_blocks(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::DataCopyParams& params) {
  require_within(site, "blockCount", params.blockCount, 0, kMostCopyBlocks);
  require_within(site, "blockLen", params.blockLen, 0, UINT16_MAX);
  require_within(site, "srcStride", params.srcStride, 0, UINT16_MAX);
  require_within(site, "dstStride", params.dstStride, 0, UINT16_MAX);
  const pipe_t pipe = pipe_of_copy(site, dst, src);
  Instruction instruction(site, pipe, ceil_div(params.blockCount * params.blockLen, pipe == PIPE_V ? 8 : 1));
  const auto side = [&](const Tensor& tensor, int64_t gap) {
    return rows_of(tensor.at, params.blockCount, params.blockLen * kBlockBytes, (params.blockLen + gap) * kBlockBytes);
  };
  transfer(instruction, dst, side(dst, params.dstStride), src, side(src, params.srcStride));
}

void copy_padded(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::DataCopyExtParams& params,
                 const AscendC::DataCopyPadExtParams<uint64_t>& padding) {
  const bool is_load = src.memory == Memory::Global;
  const int64_t size = dst.element_bytes, count = params.blockCount, length = params.blockLen;
  require_in(site, is_load ? "the destination" : "the source", is_load ? dst : src, Memory::Ub);
  require_within(site, "blockCount", count, 0, kMostCopyBlocks);
  require_within(site, "blockLen", length, 0, kMostPaddedBytes);
  require_within(site, "srcStride", params.srcStride, 0, is_load ? UINT32_MAX : UINT16_MAX);
  require_within(site, "dstStride", params.dstStride, 0, is_load ? UINT16_MAX : UINT32_MAX);
  require_within(site, "rsv", params.rsv, 0, 0);
  require_within(site, "leftPadding", padding.leftPadding, 0, kBlockBytes / size);
  require_within(site, "rightPadding", padding.rightPadding, 0, kBlockBytes / size);
  require(site, length % size == 0, "blockLen is {} bytes, which is not whole elements", length);
  const int64_t left = padding.leftPadding * size;
  const int64_t row_bytes = round_up(left + length + padding.rightPadding * size, kBlockBytes);
  Instruction instruction(site, is_load ? PIPE_MTE2 : PIPE_MTE3, count * ceil_div(length, kBlockBytes));
  if (count == 0 || length == 0) return;
  if (!is_load) {
    return transfer(instruction, dst, rows_of(dst.at, count, length, length + params.dstStride), src,
                    rows_of(src.at, count, length, row_bytes + params.srcStride * kBlockBytes));
  }

  const int64_t pitch = row_bytes + params.dstStride * kBlockBytes;
  instruction.touch(Use::Write, dst, rows_of(dst.at, count, row_bytes, pitch));
  const bool is_padded = padding.isPad && padding.leftPadding + padding.rightPadding > 0;
  const uint64_t filler = is_padded ? padding.paddingValue : UINT64_MAX;
  for (int64_t row = 0; row < count; ++row) {
    uint8_t* bytes = instruction.bytes(dst, dst.at + row * pitch);
    for (int64_t i = 0; i < left; i += size) std::memcpy(bytes + i, &filler, size);
    for (int64_t i = left + length; i < row_bytes; i += size) std::memcpy(bytes + i, &filler, size);
  }
  transfer(instruction, dst, rows_of(dst.at + left, count, length, pitch), src,
           rows_of(src.at, count, length, length + params.srcStride));
}

void set_atomic(const Site& site, Atomic atomic, Type type) {
  Core& core = this_core();
  core.atomic = atomic;
  core.atomic_type = type;
  core.atomic_site = site;
}

}  // namespace ascend_host
