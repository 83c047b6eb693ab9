#pragma once

#include "lanes.h"

namespace AscendC {

enum class RoundMode : uint8_t { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC, CAST_ODD };
enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };

}  // namespace AscendC

namespace ascend_host {

// clang-format off
enum class Op : uint8_t {
  Add, Sub, Mul, Div, Max, Min, And, Or, ShiftLeft, ShiftRight, LeakyRelu, MulAddDst,
  Exp, Ln, Abs, Sqrt, Rsqrt, Reciprocal, Relu, Not,
};
// clang-format on

/// An operation of one source gets a scalar as its second, and ignores it.
void compute(const Site& site, Op op, const Extent& extent, const Operand& dst, const Operand& a, const Operand& b);
void cast(const Site& site, AscendC::RoundMode mode, const Extent& extent, const Operand& dst, const Operand& src);
void set_deq_scale(const Site& site, float scale);
void compare(const Site& site, AscendC::CMPMODE mode, const Extent& extent, const Tensor& dst, const Operand& a,
             const Operand& b);
void select(const Site& site, AscendC::SELMODE mode, const Extent& extent, const Operand& dst, const Tensor& choices,
            const Operand& a, const Operand& b);
void move_lanes(const Site& site, const Extent& extent, const Operand& dst, const Operand& src);
void count_up(const Site& site, const Extent& extent, const Operand& dst, uint64_t first);
void gather(const Site& site, const Extent& extent, const Operand& dst, const Tensor& src, const Tensor& offsets,
            int64_t base);
void broadcast_blocks(const Site& site, const Operand& dst, const Tensor& src, int64_t repeats);
void transpose(const Site& site, const Tensor& dst, const Tensor& src);

}  // namespace ascend_host

namespace AscendC {

// Each of these defines an operation's count form and its repeat form.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define ASCEND_HOST_UNARY(name, types)                                                                        \
  template <typename T>                                                                                       \
  void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t count, ASCEND_HOST_SITE(name)) {    \
    static_assert(ascend_host::types<T>, #name " does not take this type");                                   \
    compute(site, ascend_host::Op::name, ascend_host::counted(count), {dst.view}, {src.view},                 \
            ascend_host::scalar(T()));                                                                        \
  }                                                                                                           \
  template <typename T>                                                                                       \
  void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, ascend_host::Mask mask, int64_t repeats,    \
            const UnaryRepeatParams& p, ASCEND_HOST_SITE(name)) {                                             \
    static_assert(ascend_host::types<T>, #name " does not take this type");                                   \
    compute(site, ascend_host::Op::name, repeated(mask, repeats), {dst.view, p.dstBlkStride, p.dstRepStride}, \
            {src.view, p.srcBlkStride, p.srcRepStride}, ascend_host::scalar(T()));                            \
  }

// With `Source` as U, half sources may go into a float destination.
#define ASCEND_HOST_WITH_SCALAR(name, op, types, Source)                                                            \
  template <typename T, typename U = T>                                                                             \
  void name(const LocalTensor<T>& dst, const LocalTensor<Source>& src, const Source& value, int64_t count,          \
            ASCEND_HOST_SITE(name)) {                                                                               \
    static_assert(ascend_host::types<T> && ascend_host::types<U> && sizeof(U) <= sizeof(T),                         \
                  #name " does not take this type");                                                                \
    compute(site, ascend_host::Op::op, ascend_host::counted(count), {dst.view}, {src.view},                         \
            ascend_host::scalar(value));                                                                            \
  }                                                                                                                 \
  template <typename T, typename U = T>                                                                             \
  void name(const LocalTensor<T>& dst, const LocalTensor<Source>& src, const Source& value, ascend_host::Mask mask, \
            int64_t repeats, const UnaryRepeatParams& p, ASCEND_HOST_SITE(name)) {                                  \
    static_assert(ascend_host::types<T> && ascend_host::types<U> && sizeof(U) <= sizeof(T),                         \
                  #name " does not take this type");                                                                \
    compute(site, ascend_host::Op::op, repeated(mask, repeats), {dst.view, p.dstBlkStride, p.dstRepStride},         \
            {src.view, p.srcBlkStride, p.srcRepStride}, ascend_host::scalar(value));                                \
  }

#define ASCEND_HOST_BINARY(name, types, Source)                                                                        \
  template <typename T, typename U = T>                                                                                \
  void name(const LocalTensor<T>& dst, const LocalTensor<Source>& a, const LocalTensor<Source>& b, int64_t count,      \
            ASCEND_HOST_SITE(name)) {                                                                                  \
    static_assert(ascend_host::types<T> && ascend_host::types<U> && sizeof(U) <= sizeof(T),                            \
                  #name " does not take this type");                                                                   \
    compute(site, ascend_host::Op::name, ascend_host::counted(count), {dst.view}, {a.view}, {b.view});                 \
  }                                                                                                                    \
  template <typename T, typename U = T>                                                                                \
  void name(const LocalTensor<T>& dst, const LocalTensor<Source>& a, const LocalTensor<Source>& b,                     \
            ascend_host::Mask mask, int64_t repeats, const BinaryRepeatParams& p, ASCEND_HOST_SITE(name)) {            \
    static_assert(ascend_host::types<T> && ascend_host::types<U> && sizeof(U) <= sizeof(T),                            \
                  #name " does not take this type");                                                                   \
    compute(                                                                                                           \
        site, ascend_host::Op::name, repeated(mask, repeats), {dst.view, p.dstBlkStride, p.dstRepStride, UINT8_MAX},   \
        {a.view, p.src0BlkStride, p.src0RepStride, UINT8_MAX}, {b.view, p.src1BlkStride, p.src1RepStride, UINT8_MAX}); \
  }
// NOLINTEND(bugprone-macro-parentheses)

ASCEND_HOST_UNARY(Exp, kHalfOrFloat)
ASCEND_HOST_UNARY(Ln, kHalfOrFloat)
ASCEND_HOST_UNARY(Abs, kHalfOrFloat)
ASCEND_HOST_UNARY(Sqrt, kHalfOrFloat)
ASCEND_HOST_UNARY(Rsqrt, kHalfOrFloat)
ASCEND_HOST_UNARY(Reciprocal, kHalfOrFloat)
ASCEND_HOST_UNARY(Relu, kHalfFloatOrInt32)
ASCEND_HOST_UNARY(Not, kIntegerOf16Bits)
ASCEND_HOST_WITH_SCALAR(Adds, Add, kHalfFloatInt16OrInt32, T)
ASCEND_HOST_WITH_SCALAR(Muls, Mul, kHalfFloatInt16OrInt32, T)
ASCEND_HOST_WITH_SCALAR(Maxs, Max, kHalfFloatInt16OrInt32, T)
ASCEND_HOST_WITH_SCALAR(Mins, Min, kHalfFloatInt16OrInt32, T)
ASCEND_HOST_WITH_SCALAR(ShiftLeft, ShiftLeft, kIntegerOf16Or32Bits, T)
ASCEND_HOST_WITH_SCALAR(ShiftRight, ShiftRight, kIntegerOf16Or32Bits, T)
ASCEND_HOST_WITH_SCALAR(LeakyRelu, LeakyRelu, kHalfOrFloat, T)
ASCEND_HOST_WITH_SCALAR(Axpy, MulAddDst, kHalfOrFloat, U)
ASCEND_HOST_BINARY(Add, kHalfFloatInt16OrInt32, T)
ASCEND_HOST_BINARY(Sub, kHalfFloatInt16OrInt32, T)
ASCEND_HOST_BINARY(Mul, kHalfFloatInt16OrInt32, T)
ASCEND_HOST_BINARY(Max, kHalfFloatInt16OrInt32, T)
ASCEND_HOST_BINARY(Min, kHalfFloatInt16OrInt32, T)
ASCEND_HOST_BINARY(Div, kHalfOrFloat, T)
ASCEND_HOST_BINARY(And, kIntegerOf16Bits, T)
ASCEND_HOST_BINARY(Or, kIntegerOf16Bits, T)
ASCEND_HOST_BINARY(MulAddDst, kHalfOrFloat, U)

#undef ASCEND_HOST_UNARY
#undef ASCEND_HOST_WITH_SCALAR
#undef ASCEND_HOST_BINARY

template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, int64_t count, ASCEND_HOST_SITE(Cast)) {
  cast(site, mode, ascend_host::counted(count), {dst.view}, {src.view});
}

template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, ascend_host::Mask mask, int64_t repeats,
          const UnaryRepeatParams& p, ASCEND_HOST_SITE(Cast)) {
  cast(site, mode, repeated(mask, repeats), {dst.view, p.dstBlkStride, p.dstRepStride},
       {src.view, p.srcBlkStride, p.srcRepStride});
}

inline void SetDeqScale(half scale, ASCEND_HOST_SITE(SetDeqScale)) { set_deq_scale(site, scale); }

template <typename T, typename U>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, CMPMODE mode, int64_t count,
             ASCEND_HOST_SITE(Compare)) {
  compare(site, mode, ascend_host::counted(count), dst.view, {a.view}, {b.view});
}

template <typename T, typename U>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, CMPMODE mode,
             ascend_host::Mask mask, int64_t repeats, const BinaryRepeatParams& p, ASCEND_HOST_SITE(Compare)) {
  compare(site, mode, repeated(mask, repeats), dst.view, {a.view, p.src0BlkStride, p.src0RepStride, UINT8_MAX},
          {b.view, p.src1BlkStride, p.src1RepStride, UINT8_MAX});
}

#define ASCEND_HOST_COMPARE_SCALAR(name)                                                                   \
  template <typename T, typename U>                                                                        \
  void name(const LocalTensor<U>& dst, const LocalTensor<T>& a, T b, CMPMODE mode, int64_t count,          \
            ASCEND_HOST_SITE(name)) {                                                                      \
    compare(site, mode, ascend_host::counted(count), dst.view, {a.view}, ascend_host::scalar(b));          \
  }                                                                                                        \
  template <typename T, typename U>                                                                        \
  void name(const LocalTensor<U>& dst, const LocalTensor<T>& a, T b, CMPMODE mode, ascend_host::Mask mask, \
            int64_t repeats, const UnaryRepeatParams& p, ASCEND_HOST_SITE(name)) {                         \
    compare(site, mode, repeated(mask, repeats), dst.view, {a.view, p.srcBlkStride, p.srcRepStride},       \
            ascend_host::scalar(b));                                                                       \
  }
ASCEND_HOST_COMPARE_SCALAR(Compares)
ASCEND_HOST_COMPARE_SCALAR(CompareScalar)
#undef ASCEND_HOST_COMPARE_SCALAR

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& choices, const LocalTensor<T>& a, const LocalTensor<T>& b,
            SELMODE mode, int64_t count, ASCEND_HOST_SITE(Select)) {
  select(site, mode, ascend_host::counted(count), {dst.view}, choices.view, {a.view}, {b.view});
}

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& choices, const LocalTensor<T>& a, T b, SELMODE mode,
            int64_t count, ASCEND_HOST_SITE(Select)) {
  select(site, mode, ascend_host::counted(count), {dst.view}, choices.view, {a.view}, ascend_host::scalar(b));
}

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& choices, const LocalTensor<T>& a, const LocalTensor<T>& b,
            SELMODE mode, ascend_host::Mask mask, int64_t repeats, const BinaryRepeatParams& p,
            ASCEND_HOST_SITE(Select)) {
  select(site, mode, repeated(mask, repeats), {dst.view, p.dstBlkStride, p.dstRepStride, UINT8_MAX}, choices.view,
         {a.view, p.src0BlkStride, p.src0RepStride, UINT8_MAX}, {b.view, p.src1BlkStride, p.src1RepStride, UINT8_MAX});
}

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& choices, const LocalTensor<T>& a, T b, SELMODE mode,
            ascend_host::Mask mask, int64_t repeats, const BinaryRepeatParams& p, ASCEND_HOST_SITE(Select)) {
  select(site, mode, repeated(mask, repeats), {dst.view, p.dstBlkStride, p.dstRepStride, UINT8_MAX}, choices.view,
         {a.view, p.src0BlkStride, p.src0RepStride, UINT8_MAX}, ascend_host::scalar(b));
}

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& value, int64_t count, ASCEND_HOST_SITE(Duplicate)) {
  static_assert(ascend_host::kAnyOf16Or32Bits<T>, "Duplicate takes types of 16 or 32 bits");
  move_lanes(site, ascend_host::counted(count), {dst.view}, ascend_host::scalar(value));
}

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& value, ascend_host::Mask mask, int64_t repeats, int64_t block_stride,
               int64_t repeat_stride, ASCEND_HOST_SITE(Duplicate)) {
  static_assert(ascend_host::kAnyOf16Or32Bits<T>, "Duplicate takes types of 16 or 32 bits");
  move_lanes(site, repeated(mask, repeats), {dst.view, block_stride, repeat_stride}, ascend_host::scalar(value));
}

template <typename T>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, ascend_host::Mask mask, int64_t repeats,
          const CopyRepeatParams& p, ASCEND_HOST_SITE(Copy)) {
  static_assert(ascend_host::kAnyOf16Or32Bits<T>, "Copy takes types of 16 or 32 bits");
  move_lanes(site, repeated(mask, repeats), {dst.view, p.dstStride, p.dstRepeatSize, UINT16_MAX, 4095},
             {src.view, p.srcStride, p.srcRepeatSize, UINT16_MAX, 4095});
}

template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, const T& first, int64_t count, ASCEND_HOST_SITE(CreateVecIndex)) {
  static_assert(ascend_host::kHalfFloatInt16OrInt32<T>, "CreateVecIndex does not take this type");
  count_up(site, ascend_host::counted(count), {dst.view}, ascend_host::bits_of(first));
}

template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, const T& first, ascend_host::Mask mask, int64_t repeats,
                    int64_t block_stride, int64_t repeat_stride, ASCEND_HOST_SITE(CreateVecIndex)) {
  static_assert(ascend_host::kHalfFloatInt16OrInt32<T>, "CreateVecIndex does not take this type");
  count_up(site, repeated(mask, repeats), {dst.view, block_stride, repeat_stride}, ascend_host::bits_of(first));
}

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, int64_t base,
            int64_t count, ASCEND_HOST_SITE(Gather)) {
  static_assert(ascend_host::kAnyOf16Or32Bits<T>, "Gather takes types of 16 or 32 bits");
  gather(site, ascend_host::counted(count), {dst.view}, src.view, offsets.view, base);
}

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, int64_t base,
            ascend_host::Mask mask, int64_t repeats, int64_t repeat_stride, ASCEND_HOST_SITE(Gather)) {
  static_assert(ascend_host::kAnyOf16Or32Bits<T>, "Gather takes types of 16 or 32 bits");
  gather(site, repeated(mask, repeats), {dst.view, 1, repeat_stride, 1, 4095}, src.view, offsets.view, base);
}

template <typename T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats, const BrcbRepeatParams& p,
          ASCEND_HOST_SITE(Brcb)) {
  static_assert(ascend_host::kAnyOf16Or32Bits<T>, "Brcb takes types of 16 or 32 bits");
  broadcast_blocks(site, {dst.view, p.dstBlkStride, p.dstRepStride, UINT16_MAX, 4095}, src.view, repeats);
}

template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, ASCEND_HOST_SITE(Transpose)) {
  static_assert(ascend_host::kOneOf<T, int16_t, uint16_t, half>, "Transpose does not take this type");
  transpose(site, dst.view, src.view);
}

}  // namespace AscendC
