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

enum class Atomic : uint8_t { None, Add, Max, Min };
void set_atomic(const Site& site, Atomic atomic, Type type);

template <typename T>
constexpr Type atomic_type() {
  static_assert(kOneOf<T, int8_t, int16_t, int32_t, half, bfloat16_t, float>, "atomic stores do not take this type");
  return type_of<T>();
}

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
  set_atomic(site, ascend_host::Atomic::Add, ascend_host::atomic_type<T>());
}

template <typename T>
void SetAtomicMax(ASCEND_HOST_SITE(SetAtomicMax)) {
  set_atomic(site, ascend_host::Atomic::Max, ascend_host::atomic_type<T>());
}

template <typename T>
void SetAtomicMin(ASCEND_HOST_SITE(SetAtomicMin)) {
  set_atomic(site, ascend_host::Atomic::Min, ascend_host::atomic_type<T>());
}

inline void SetAtomicNone(ASCEND_HOST_SITE(SetAtomicNone)) {
  set_atomic(site, ascend_host::Atomic::None, ascend_host::Type::Other);
}

inline void DisableDmaAtomic(ASCEND_HOST_SITE(DisableDmaAtomic)) { SetAtomicNone(site); }

}  // namespace AscendC
