#pragma once

#include "tensors.h"

enum QuantMode_t : uint8_t { NoQuant, F322F16, F322BF16 };

namespace AscendC {

struct Nd2NzParams {
  int64_t ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0;
  int64_t dstNzC0Stride = 0, dstNzNStride = 0, dstNzMatrixStride = 0;

  Nd2NzParams() = default;
  Nd2NzParams(int64_t matrices, int64_t rows, int64_t columns, int64_t src_matrix_stride, int64_t src_pitch,
              int64_t dst_column_stride, int64_t dst_row_stride, int64_t dst_matrix_stride)
      : ndNum(matrices),
        nValue(rows),
        dValue(columns),
        srcNdMatrixStride(src_matrix_stride),
        srcDValue(src_pitch),
        dstNzC0Stride(dst_column_stride),
        dstNzNStride(dst_row_stride),
        dstNzMatrixStride(dst_matrix_stride) {}
};

template <typename T>
struct InitConstValueParams {
  int64_t repeatTimes = 0, blockNum = 0, dstGap = 0;
  T initValue{};

  InitConstValueParams() = default;
  InitConstValueParams(int64_t repeats, int64_t blocks, int64_t gap, T value)
      : repeatTimes(repeats), blockNum(blocks), dstGap(gap), initValue(value) {}
};

struct LoadData2DParams {
  int64_t startIndex = 0, repeatTimes = 0, srcStride = 0, sid = 0, dstGap = 0;
  bool ifTranspose = false;
  int64_t addrMode = 0;

  LoadData2DParams() = default;
  LoadData2DParams(int64_t first, int64_t repeats, int64_t src_stride, int64_t reserved, int64_t dst_gap,
                   bool transpose, int64_t address_mode)
      : startIndex(first),
        repeatTimes(repeats),
        srcStride(src_stride),
        sid(reserved),
        dstGap(dst_gap),
        ifTranspose(transpose),
        addrMode(address_mode) {}
};
using LoadData2dParams = LoadData2DParams;

struct LoadData2dTransposeParams {
  int64_t startIndex = 0, repeatTimes = 0, srcStride = 0, dstGap = 0, dstFracGap = 0, addrMode = 0;

  LoadData2dTransposeParams() = default;
  LoadData2dTransposeParams(int64_t first, int64_t repeats, int64_t src_stride, int64_t dst_gap, int64_t fractal_gap,
                            int64_t address_mode = 0)
      : startIndex(first),
        repeatTimes(repeats),
        srcStride(src_stride),
        dstGap(dst_gap),
        dstFracGap(fractal_gap),
        addrMode(address_mode) {}
};

struct MmadParams {
  int64_t m = 0, n = 0, k = 0, unitFlag = 0;
  bool cmatrixSource = false, cmatrixInitVal = true;

  MmadParams() = default;
  MmadParams(int64_t rows, int64_t columns, int64_t depth, int64_t unit_flag, bool from_bias, bool overwrite)
      : m(rows), n(columns), k(depth), unitFlag(unit_flag), cmatrixSource(from_bias), cmatrixInitVal(overwrite) {}
};

struct FixpipeParamsV220 {
  int64_t nSize = 0, mSize = 0, srcStride = 0, dstStride = 0;
  bool reluEn = false;
  QuantMode_t quantPre = NoQuant;
  uint64_t deqScalar = 0;
  int64_t ndNum = 1, srcNdStride = 0, dstNdStride = 0, unitFlag = 0;

  FixpipeParamsV220() = default;
  FixpipeParamsV220(int64_t columns, int64_t rows, int64_t src_stride, int64_t dst_stride, bool relu)
      : nSize(columns), mSize(rows), srcStride(src_stride), dstStride(dst_stride), reluEn(relu) {}
  FixpipeParamsV220(int64_t columns, int64_t rows, int64_t src_stride, int64_t dst_stride, bool relu,
                    QuantMode_t quantise, uint64_t scale, int64_t matrices, int64_t src_matrix_stride,
                    int64_t dst_matrix_stride, int64_t unit_flag)
      : nSize(columns),
        mSize(rows),
        srcStride(src_stride),
        dstStride(dst_stride),
        reluEn(relu),
        quantPre(quantise),
        deqScalar(scale),
        ndNum(matrices),
        srcNdStride(src_matrix_stride),
        dstNdStride(dst_matrix_stride),
        unitFlag(unit_flag) {}
};

struct FixpipeConfig {};
inline constexpr FixpipeConfig CFG_ROW_MAJOR;

}  // namespace AscendC

namespace ascend_host {

void copy_to_fractals(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::Nd2NzParams& params);
void fill_matrix(const Site& site, const Tensor& dst, const AscendC::InitConstValueParams<uint64_t>& params);
void load_fractals(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::LoadData2DParams& params);
void load_squares(const Site& site, const Tensor& dst, const Tensor& src,
                  const AscendC::LoadData2dTransposeParams& params);
void multiply(const Site& site, const Tensor& c, const Tensor& a, const Tensor& b, const AscendC::MmadParams& params);
void store_product(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::FixpipeParamsV220& params);

}  // namespace ascend_host

namespace AscendC {

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& params,
              ASCEND_HOST_SITE(DataCopy)) {
  static_assert(sizeof(T) <= 4, "DataCopy to fractals does not take this type");
  ascend_host::copy_to_fractals(site, dst.view, src.view, params);
}

template <typename T>
void InitConstValue(const LocalTensor<T>& dst, const InitConstValueParams<T>& params,
                    ASCEND_HOST_SITE(InitConstValue)) {
  static_assert(ascend_host::kAnyOf16Or32Bits<T>, "InitConstValue takes types of 16 or 32 bits");
  ascend_host::fill_matrix(
      site, dst.view, {params.repeatTimes, params.blockNum, params.dstGap, ascend_host::bits_of(params.initValue)});
}

template <typename T>
void Fill(const LocalTensor<T>& dst, const InitConstValueParams<T>& params, ASCEND_HOST_SITE(Fill)) {
  InitConstValue(dst, params, site);
}

template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2DParams& params,
              ASCEND_HOST_SITE(LoadData)) {
  static_assert(sizeof(T) <= 4, "LoadData does not take this type");
  ascend_host::load_fractals(site, dst.view, src.view, params);
}

template <typename T>
void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                           const LoadData2dTransposeParams& params, ASCEND_HOST_SITE(LoadDataWithTranspose)) {
  static_assert(ascend_host::kOneOf<T, int8_t, uint8_t, half, bfloat16_t, int32_t, uint32_t, float>,
                "LoadDataWithTranspose does not take this type");
  ascend_host::load_squares(site, dst.view, src.view, params);
}

template <typename C, typename A, typename B>
void Mmad(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b, const MmadParams& params,
          ASCEND_HOST_SITE(Mmad)) {
  using ascend_host::kOneOf;
  static_assert(kOneOf<A, B> && ((kOneOf<C, float> && kOneOf<A, half, bfloat16_t, float>) ||
                                 (kOneOf<C, int32_t> && kOneOf<A, int8_t>)),
                "Mmad takes half, bfloat16_t or float into float, or int8_t into int32_t");
  ascend_host::multiply(site, c.view, a.view, b.view, params);
}

template <typename T, typename U, const FixpipeConfig& = CFG_ROW_MAJOR>
void Fixpipe(const GlobalTensor<T>& dst, const LocalTensor<U>& src, const FixpipeParamsV220& params,
             ASCEND_HOST_SITE(Fixpipe)) {
  using ascend_host::kOneOf;
  static_assert((kOneOf<U, float> && kOneOf<T, half, bfloat16_t, float>) || (kOneOf<U, int32_t> && kOneOf<T, U>),
                "Fixpipe stores float as half, bfloat16_t or float, and int32_t as it is");
  ascend_host::store_product(site, dst.view, src.view, params);
}

}  // namespace AscendC
