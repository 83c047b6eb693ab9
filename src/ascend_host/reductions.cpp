#include "ascend_host/reductions.h"

#include <algorithm>
#include <cmath>

#include "ascend_host/numbers.h"
#include "ascend_host/vector_unit.h"

namespace ascend_host {
namespace {

using AscendC::ReduceOrder;

constexpr double kLargestHalf = 65504;

struct Candidate {
  double value;
  int64_t index;
};

/// Combines neighbours in a tree, as the hardware does. Sums of halves saturate, and the first extremum wins.
Candidate combine(Op op, Type type, std::vector<Candidate> values) {
  for (size_t step = 1; step < values.size(); step *= 2) {
    for (size_t i = 0; i + step < values.size(); i += 2 * step) {
      Candidate& left = values[i];
      const Candidate& right = values[i + step];
      double value = apply(op, type, left.value, right.value, 0);
      if (type == Type::Half && std::isfinite(value)) value = std::clamp(value, -kLargestHalf, kLargestHalf);
      left = {rounded_to(type, value), value == left.value ? left.index : right.index};
    }
  }
  return values.front();
}

/// One result for each `group` of lanes with an active one. Indices count from the start of the instruction.
std::vector<Candidate> reduce_groups(const VectorInstruction& instruction, Op op, const Operand& src, int64_t group) {
  std::vector<Candidate> results, members;
  const auto finish = [&] {
    if (!members.empty()) results.push_back(combine(op, src.tensor.type, members));
    members.clear();
  };
  instruction.for_each_lane([&](int64_t repeat, int64_t lane) {
    const int64_t index = repeat * instruction.lanes + lane;
    if (!members.empty() && members.back().index / group != index / group) finish();
    members.push_back({decode(src.tensor.type, instruction.get(src, repeat, lane)), index});
  });
  finish();
  return results;
}

/// What a reduction writes, which it does only after reading everything.
class Results {
 public:
  Results(VectorInstruction& instruction, const Tensor& dst, int64_t alignment) : instruction_(instruction), dst_(dst) {
    require_in(instruction.site, "the destination", dst, Memory::Ub, alignment);
  }

  void add(int64_t offset, int size, uint64_t bits) {
    append(ranges_, dst_.at + offset, size);
    bytes_.resize(bytes_.size() + size);
    store_bits(&bytes_[bytes_.size() - size], size, bits);
  }

  void write(const Ranges& read) {
    instruction_.require_apart("the source", read, ranges_, VectorInstruction::Overlap::SameStart);
    store(instruction_, dst_, ranges_, bytes_.data());
  }

 private:
  VectorInstruction& instruction_;
  const Tensor& dst_;
  Ranges ranges_;
  std::vector<uint8_t> bytes_;
};

int64_t result_alignment(Op op, int size) { return op == Op::Add ? size : 2 * size; }

}  // namespace

void reduce_all(const Site& site, Op op, const Extent& extent, const Tensor& dst, const Operand& src,
                const Tensor& scratch, bool with_index) {
  const int size = dst.element_bytes;
  VectorInstruction instruction(site, extent, size);
  require(site, instruction.repeats > 0, "there is nothing to reduce");
  Results results(instruction, dst, result_alignment(op, size));
  const Ranges read = instruction.use(Use::Read, "the source", src);
  const Candidate result = combine(op, dst.type, reduce_groups(instruction, op, src, instruction.lanes));

  // The scratch tensor takes a result for each repeat, and with an index, those of the later rounds too.
  int64_t round_bytes = instruction.repeats * result_alignment(op, size);
  int64_t scratch_bytes = round_up(round_bytes, kBlockBytes);
  while (with_index && round_bytes > 2 * size) {
    round_bytes = ceil_div(round_bytes, kRepeatBytes) * 2 * size;
    scratch_bytes += round_up(round_bytes, kBlockBytes);
  }
  require_in(site, "the scratch tensor", scratch, Memory::Ub);
  const Ranges spoiled{{scratch.at, scratch.at + scratch_bytes}};
  require(site, scratch.at == src.tensor.at || !intersect(read, spoiled),
          "the source and the scratch tensor overlap, but do not coincide");
  store(instruction, scratch, spoiled, std::vector<uint8_t>(scratch_bytes, kPoison).data());

  results.add(0, size, encode(dst.type, result.value));
  if (with_index) results.add(size, size, result.index);
  results.write(read);
}

void reduce_repeats(const Site& site, Op op, const Extent& extent, const Tensor& dst, int64_t dst_stride,
                    const Operand& src, ReduceOrder order) {
  const int size = dst.element_bytes;
  require_within(site, "dstRepStride", dst_stride, 0, UINT16_MAX);
  VectorInstruction instruction(site, extent, size);
  Results results(instruction, dst, result_alignment(op, size));
  const Ranges read = instruction.use(Use::Read, "the source", src);
  for (const Candidate& result : reduce_groups(instruction, op, src, instruction.lanes)) {
    const int64_t slot = result.index / instruction.lanes * dst_stride;
    const uint64_t value = encode(dst.type, result.value), index = result.index % instruction.lanes;
    if (order == ReduceOrder::ORDER_ONLY_VALUE) {
      results.add(slot * size, size, value);
    } else if (order == ReduceOrder::ORDER_ONLY_INDEX) {
      results.add(slot * 4, 4, index);
    } else {
      const bool value_first = order == ReduceOrder::ORDER_VALUE_INDEX;
      results.add(slot * 2 * size, 2 * size, value_first ? value | index << 8 * size : index | value << 8 * size);
    }
  }
  results.write(read);
}

void reduce_blocks(const Site& site, Op op, const Extent& extent, const Tensor& dst, int64_t dst_stride,
                   const Operand& src) {
  const int size = dst.element_bytes;
  require_within(site, "dstRepStride", dst_stride, 0, UINT16_MAX);
  VectorInstruction instruction(site, extent, size);
  Results results(instruction, dst, 8 * size);
  const Ranges read = instruction.use(Use::Read, "the source", src);
  for (const Candidate& result : reduce_groups(instruction, op, src, kBlockBytes / size)) {
    const int64_t block = result.index * size / kBlockBytes;
    results.add((block / 8 * 8 * dst_stride + block % 8) * size, size, encode(dst.type, result.value));
  }
  results.write(read);
}

}  // namespace ascend_host
