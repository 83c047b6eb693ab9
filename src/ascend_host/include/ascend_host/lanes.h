#pragma once

#include "tensors.h"

// How a vector instruction chooses its elements.

namespace AscendC {

struct UnaryRepeatParams {
  int64_t dstBlkStride = 1, srcBlkStride = 1, dstRepStride = 8, srcRepStride = 8;

  UnaryRepeatParams() = default;
  UnaryRepeatParams(int64_t dst_block, int64_t src_block, int64_t dst_repeat, int64_t src_repeat)
      : dstBlkStride(dst_block), srcBlkStride(src_block), dstRepStride(dst_repeat), srcRepStride(src_repeat) {}
};

struct BinaryRepeatParams {
  int64_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1;
  int64_t dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;

  BinaryRepeatParams() = default;
  BinaryRepeatParams(int64_t dst_block, int64_t src0_block, int64_t src1_block, int64_t dst_repeat, int64_t src0_repeat,
                     int64_t src1_repeat)
      : dstBlkStride(dst_block),
        src0BlkStride(src0_block),
        src1BlkStride(src1_block),
        dstRepStride(dst_repeat),
        src0RepStride(src0_repeat),
        src1RepStride(src1_repeat) {}
};

struct CopyRepeatParams {
  int64_t dstStride = 1, srcStride = 1, dstRepeatSize = 8, srcRepeatSize = 8;

  CopyRepeatParams() = default;
  CopyRepeatParams(int64_t dst_block, int64_t src_block, int64_t dst_repeat, int64_t src_repeat)
      : dstStride(dst_block), srcStride(src_block), dstRepeatSize(dst_repeat), srcRepeatSize(src_repeat) {}
};

struct BrcbRepeatParams {
  int64_t dstBlkStride = 1, dstRepStride = 8;

  BrcbRepeatParams() = default;
  BrcbRepeatParams(int64_t dst_block, int64_t dst_repeat) : dstBlkStride(dst_block), dstRepStride(dst_repeat) {}
};

}  // namespace AscendC

namespace ascend_host {

/// The lanes of a repeat: the first `leading`, or one for each bit.
struct Mask {
  int64_t leading = 0;
  const uint64_t* bits = nullptr;

  template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>>
  Mask(T lanes) : leading(static_cast<int64_t>(lanes)) {}  // NOLINT(google-explicit-constructor)
  Mask(const uint64_t* words) : bits(words) {}             // NOLINT(google-explicit-constructor)
};

struct Extent {
  bool is_count;
  /// Of elements in the count form, and else of repeats.
  int64_t number;
  Mask mask;
};

inline Extent counted(int64_t count) { return {true, count, 0}; }
inline Extent repeated(Mask mask, int64_t repeats) { return {false, repeats, mask}; }

/// A tensor with its strides in blocks of 32 bytes, or a scalar's bits if `is_scalar`.
struct Operand {
  Tensor tensor;
  int64_t block_stride = 1;
  int64_t repeat_stride = 8;
  int64_t most_block_stride = UINT16_MAX;
  int64_t most_repeat_stride = UINT8_MAX;
  bool is_scalar = false;
  uint64_t bits = 0;
};

template <typename T>
Operand scalar(const T& value) {
  return {Tensor().as<T>(), 0, 0, 0, 0, true, bits_of(value)};
}

}  // namespace ascend_host
