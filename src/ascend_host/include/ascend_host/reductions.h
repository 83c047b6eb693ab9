#pragma once

#include "vector.h"

namespace AscendC {

enum class ReduceOrder : uint8_t { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };

}  // namespace AscendC

namespace ascend_host {

void reduce_all(const Site& site, Op op, const Extent& extent, const Tensor& dst, const Operand& src,
                const Tensor& scratch, bool with_index);
/// In these two, `dst_stride` counts the results of a whole repeat.
void reduce_repeats(const Site& site, Op op, const Extent& extent, const Tensor& dst, int64_t dst_stride,
                    const Operand& src, AscendC::ReduceOrder order);
void reduce_blocks(const Site& site, Op op, const Extent& extent, const Tensor& dst, int64_t dst_stride,
                   const Operand& src);

template <typename T>
const Tensor& reducible(const AscendC::LocalTensor<T>& tensor) {
  static_assert(kHalfOrFloat<T>, "reductions take half or float");
  return tensor.view;
}

}  // namespace ascend_host

namespace AscendC {

template <typename T>
void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch, int64_t count,
               ASCEND_HOST_SITE(ReduceSum)) {
  reduce_all(site, ascend_host::Op::Add, ascend_host::counted(count), reducible(dst), {src.view}, scratch.view, false);
}

template <typename T>
void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch,
               ascend_host::Mask mask, int64_t repeats, int64_t src_stride, ASCEND_HOST_SITE(ReduceSum)) {
  reduce_all(site, ascend_host::Op::Add, repeated(mask, repeats), reducible(dst),
             {src.view, 1, src_stride, 1, UINT16_MAX}, scratch.view, false);
}

template <typename T>
void WholeReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, ascend_host::Mask mask, int64_t repeats,
                    int64_t dst_stride, int64_t block_stride, int64_t repeat_stride, ASCEND_HOST_SITE(WholeReduceSum)) {
  reduce_repeats(site, ascend_host::Op::Add, repeated(mask, repeats), reducible(dst), dst_stride,
                 {src.view, block_stride, repeat_stride, UINT16_MAX, UINT16_MAX}, ReduceOrder::ORDER_ONLY_VALUE);
}

#define ASCEND_HOST_EXTREMUM(op)                                                                                      \
  template <typename T>                                                                                               \
  void Reduce##op(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch, int64_t count, \
                  bool with_index = false, ASCEND_HOST_SITE(Reduce##op)) {                                            \
    reduce_all(site, ascend_host::Op::op, ascend_host::counted(count), reducible(dst), {src.view}, scratch.view,      \
               with_index);                                                                                           \
  }                                                                                                                   \
  template <typename T>                                                                                               \
  void Reduce##op(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch,                \
                  ascend_host::Mask mask, int64_t repeats, int64_t src_stride, bool with_index = false,               \
                  ASCEND_HOST_SITE(Reduce##op)) {                                                                     \
    reduce_all(site, ascend_host::Op::op, repeated(mask, repeats), reducible(dst),                                    \
               {src.view, 1, src_stride, 1, UINT16_MAX}, scratch.view, with_index);                                   \
  }                                                                                                                   \
  template <typename T>                                                                                               \
  void WholeReduce##op(const LocalTensor<T>& dst, const LocalTensor<T>& src, ascend_host::Mask mask, int64_t repeats, \
                       int64_t dst_stride, int64_t block_stride, int64_t repeat_stride,                               \
                       ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, ASCEND_HOST_SITE(WholeReduce##op)) {       \
    reduce_repeats(site, ascend_host::Op::op, repeated(mask, repeats), reducible(dst), dst_stride,                    \
                   {src.view, block_stride, repeat_stride, UINT16_MAX, UINT16_MAX}, order);                           \
  }
ASCEND_HOST_EXTREMUM(Max)
ASCEND_HOST_EXTREMUM(Min)
#undef ASCEND_HOST_EXTREMUM

// Unlike the others, these take the repeats before the mask.
#define ASCEND_HOST_BLOCK_REDUCTION(name, op)                                                              \
  template <typename T>                                                                                    \
  void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats, ascend_host::Mask mask, \
            int64_t dst_stride, int64_t block_stride, int64_t repeat_stride, ASCEND_HOST_SITE(name)) {     \
    reduce_blocks(site, ascend_host::Op::op, repeated(mask, repeats), reducible(dst), dst_stride,          \
                  {src.view, block_stride, repeat_stride, UINT16_MAX, UINT16_MAX});                        \
  }
ASCEND_HOST_BLOCK_REDUCTION(BlockReduceSum, Add)
ASCEND_HOST_BLOCK_REDUCTION(BlockReduceMax, Max)
ASCEND_HOST_BLOCK_REDUCTION(BlockReduceMin, Min)
#undef ASCEND_HOST_BLOCK_REDUCTION

}  // namespace AscendC
