#pragma once

#include "tensors.h"

// Here and in the other headers, fields are wider than the hardware's, so that a value out of range is reported and
// not wrapped.

namespace AscendC {

struct DataCopyParams {
  int64_t blockCount = 1, blockLen = 0, srcStride = 0, dstStride = 0;

  DataCopyParams() = default;
  DataCopyParams(int64_t count, int64_t length, int64_t src_gap, int64_t dst_gap)
      : blockCount(count), blockLen(length), srcStride(src_gap), dstStride(dst_gap) {}
};

struct DataCopyExtParams {
  int64_t blockCount = 1, blockLen = 0, srcStride = 0, dstStride = 0, rsv = 0;

  DataCopyExtParams() = default;
  DataCopyExtParams(int64_t count, int64_t length, int64_t src_gap, int64_t dst_gap, int64_t reserved)
      : blockCount(count), blockLen(length), srcStride(src_gap), dstStride(dst_gap), rsv(reserved) {}
};

template <typename T>
struct DataCopyPadExtParams {
  bool isPad = false;
  int64_t leftPadding = 0, rightPadding = 0;
  T paddingValue{};

  DataCopyPadExtParams() = default;
  DataCopyPadExtParams(bool enable, int64_t left, int64_t right, T value)
      : isPad(enable), leftPadding(left), rightPadding(right), paddingValue(value) {}
};

}  // namespace AscendC

namespace ascend_host {

void copy_elements(const Site& site, const Tensor& dst, const Tensor& src, int64_t count);
void copy_blocks(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::DataCopyParams& params);
void copy_padded(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::DataCopyExtParams& params,
                 const AscendC::DataCopyPadExtParams<uint64_t>& padding);
/// `Type::Other` switches it off.
void set_atomic_add(const Site& site, Type type);

}  // namespace ascend_host

namespace AscendC {

template <typename T>
void DataCopy(const ascend_host::Elements<T>& dst, const ascend_host::Elements<T>& src, int64_t count,
              ASCEND_HOST_SITE(DataCopy)) {
  ascend_host::copy_elements(site, dst.view, src.view, count);
}

template <typename T>
void DataCopy(const ascend_host::Elements<T>& dst, const ascend_host::Elements<T>& src, const DataCopyParams& params,
              ASCEND_HOST_SITE(DataCopy)) {
  ascend_host::copy_blocks(site, dst.view, src.view, params);
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& params,
                 const DataCopyPadExtParams<T>& pad, ASCEND_HOST_SITE(DataCopyPad)) {
  ascend_host::copy_padded(site, dst.view, src.view, params,
                           {pad.isPad, pad.leftPadding, pad.rightPadding, ascend_host::bits_of(pad.paddingValue)});
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& params,
                 ASCEND_HOST_SITE(DataCopyPad)) {
  ascend_host::copy_padded(site, dst.view, src.view, params, {});
}

template <typename T>
void SetAtomicAdd(ASCEND_HOST_SITE(SetAtomicAdd)) {
  static_assert(ascend_host::kOneOf<T, int8_t, int16_t, int32_t, half, bfloat16_t, float>,
                "SetAtomicAdd does not take this type");
  ascend_host::set_atomic_add(site, ascend_host::type_of<T>());
}

inline void SetAtomicNone(ASCEND_HOST_SITE(SetAtomicNone)) {
  ascend_host::set_atomic_add(site, ascend_host::Type::Other);
}

inline void DisableDmaAtomic(ASCEND_HOST_SITE(DisableDmaAtomic)) { SetAtomicNone(site); }

}  // namespace AscendC
