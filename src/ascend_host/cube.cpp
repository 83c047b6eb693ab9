#include "ascend_host/cube.h"

#include <algorithm>
#include <cstring>

#include "ascend_host/machine.h"
#include "ascend_host/numbers.h"

// A fractal is 16 rows of 32 bytes. Those of L0C are 16 rows of 16 elements.

namespace ascend_host {
namespace {

constexpr int64_t kSide = 16;
constexpr int64_t kFractalBytes = 512;
constexpr int64_t kProductFractalBytes = 1024;
constexpr int64_t kMostSide = 4095;
/// An Mmad with fewer fractals of output may still be running when the next one reads them.
constexpr int64_t kFractalsThatOrder = 10;

Ranges fractals_of(const Tensor& tensor, int64_t count, int64_t bytes = kFractalBytes) {
  return {{tensor.at, tensor.at + count * bytes}};
}

/// Transposes the square that one fractal holds, or that two hold: side by side if it has 32-bit elements, and one
/// above the other if 8-bit.
void transpose_square(int64_t size, const uint8_t* from, uint8_t* first, uint8_t* second) {
  const int64_t width = kBlockBytes / size, side = std::max(kSide, width);
  const auto offset_of = [&](int64_t row, int64_t column) {
    return (row / kSide + column / width) * kFractalBytes + row % kSide * kBlockBytes + column % width * size;
  };
  for (int64_t row = 0; row < side; ++row) {
    for (int64_t column = 0; column < side; ++column) {
      const int64_t to = offset_of(row, column);
      std::memcpy((to < kFractalBytes ? first : second) + to % kFractalBytes, from + offset_of(column, row), size);
    }
  }
}

void load(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::LoadData2dTransposeParams& params,
          bool transposes) {
  require_in(site, "the destination", dst, dst.memory == Memory::L0B ? Memory::L0B : Memory::L0A);
  require_in(site, "the source", src, Memory::L1);
  require_within(site, "startIndex", params.startIndex, 0, UINT16_MAX);
  require_within(site, "repeatTimes", params.repeatTimes, 0, UINT8_MAX);
  require_within(site, "srcStride", params.srcStride, 0, UINT16_MAX);
  require_within(site, "dstGap", params.dstGap, 0, UINT16_MAX);
  require_within(site, "dstFracGap", params.dstFracGap, 0, UINT16_MAX);
  require_within(site, "addrMode", params.addrMode, 0, 0);
  const int64_t parts = transposes && dst.element_bytes != 2 ? 2 : 1;
  Instruction instruction(site, PIPE_MTE1, 2 * parts * params.repeatTimes);
  const auto source_of = [&](int64_t repeat) {
    return src.at + (params.startIndex + repeat * params.srcStride) * parts * kFractalBytes;
  };
  const auto destination_of = [&](int64_t repeat, int64_t part) {
    return dst.at + (repeat * (params.dstGap + 1) + part * (params.dstFracGap + 1)) * kFractalBytes;
  };
  Ranges from, to;
  for (int64_t repeat = 0; repeat < params.repeatTimes; ++repeat) {
    append(from, source_of(repeat), parts * kFractalBytes);
    for (int64_t part = 0; part < parts; ++part) append(to, destination_of(repeat, part), kFractalBytes);
  }
  require(site, total_bytes(merged(to)) == total_bytes(to), "the destination's fractals overlap each other");
  instruction.touch(Use::Read, src, from);
  instruction.touch(Use::Write, dst, to);
  for (int64_t repeat = 0; repeat < params.repeatTimes; ++repeat) {
    const uint8_t* bytes = instruction.bytes(src, source_of(repeat));
    uint8_t* first = instruction.bytes(dst, destination_of(repeat, 0));
    if (transposes) {
      transpose_square(dst.element_bytes, bytes, first, instruction.bytes(dst, destination_of(repeat, parts - 1)));
    } else {
      std::memcpy(first, bytes, kFractalBytes);
    }
  }
}

/// L0A's rows or L0B's columns as a matrix with k outermost. The strides are the bytes from one fractal to the next.
template <typename Number>
std::vector<Number> unpack(const uint8_t* bytes, const Tensor& tensor, int64_t lines, int64_t depth,
                           int64_t line_stride, int64_t depth_stride) {
  const int64_t size = tensor.element_bytes, width = kBlockBytes / size;
  using Signed = std::conditional_t<std::is_integral_v<Number>, int32_t, Number>;
  std::vector<Number> values(lines * depth);
  for (int64_t first = 0; first < depth; first += width) {
    for (int64_t line = 0; line < lines; ++line) {
      const uint8_t* block =
          bytes + line / kSide * line_stride + first / width * depth_stride + line % kSide * kBlockBytes;
      for (int64_t k = first; k < std::min(first + width, depth); ++k) {
        values[k * lines + line] =
            static_cast<Number>(static_cast<Signed>(load_number(tensor.type, block + (k - first) * size)));
      }
    }
  }
  return values;
}

template <typename Number>
void multiply_as(const Instruction& instruction, const Tensor& c, const Tensor& a, const Tensor& b,
                 const AscendC::MmadParams& params) {
  const int64_t m = params.m, n = params.n, k = params.k;
  const int64_t rows = round_up(m, kSide), columns = round_up(n, kSide);
  const auto left =
      unpack<Number>(instruction.bytes(a, a.at), a, m, k, ceil_div(k * a.element_bytes, kBlockBytes) * kFractalBytes,
                     m == 1 ? kBlockBytes : kFractalBytes);
  const auto right =
      unpack<Number>(instruction.bytes(b, b.at), b, columns, k, kFractalBytes, columns / kSide * kFractalBytes);
  uint8_t* out = instruction.bytes(c, c.at);
  for (int64_t first = 0; first < columns; first += kSide) {
    for (int64_t row = 0; row < rows; ++row, out += kSide * sizeof(Number)) {
      Number sums[kSide] = {};
      if (!params.cmatrixInitVal) std::memcpy(sums, out, sizeof(sums));
      for (int64_t step = 0; row < m && step < k; ++step) {
        const Number factor = left[step * m + row];
        const Number* others = &right[step * columns + first];
        for (int i = 0; i < kSide; ++i) sums[i] += factor * others[i];
      }
      std::memset(out, kPoison, sizeof(sums));
      if (row < m) std::memcpy(out, sums, std::min(kSide, n - first) * sizeof(Number));
    }
  }
}

}  // namespace

void copy_to_fractals(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::Nd2NzParams& params) {
  require_in(site, "the destination", dst, Memory::L1);
  require_in(site, "the source", src, Memory::Global);
  require_within(site, "ndNum", params.ndNum, 0, kMostSide);
  require_within(site, "nValue", params.nValue, 0, 16384);
  require_within(site, "dValue", params.dValue, 0, UINT16_MAX);
  require_within(site, "srcNdMatrixStride", params.srcNdMatrixStride, 0, UINT16_MAX);
  require_within(site, "srcDValue", params.srcDValue, 1, UINT16_MAX);
  require_within(site, "dstNzC0Stride", params.dstNzC0Stride, 1, 16384);
  require_within(site, "dstNzNStride", params.dstNzNStride, 1, 16384);
  require_within(site, "dstNzMatrixStride", params.dstNzMatrixStride, 0, UINT16_MAX);
  const int64_t size = dst.element_bytes, length = params.dValue * size, blocks = ceil_div(length, kBlockBytes);
  Instruction instruction(site, PIPE_MTE2, params.ndNum * params.nValue * blocks);
  for (int64_t matrix = 0; matrix < params.ndNum; ++matrix) {
    const auto source_of = [&](int64_t row) {
      return src.at + (matrix * params.srcNdMatrixStride + row * params.srcDValue) * size;
    };
    Ranges from, to;
    for (int64_t row = 0; row < params.nValue; ++row) append(from, source_of(row), length);
    instruction.touch(Use::Read, src, from);
    std::vector<uint8_t> values(blocks * params.nValue * kBlockBytes);
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t row = 0; row < params.nValue; ++row) {
        const int64_t offset = (block * params.dstNzC0Stride + row * params.dstNzNStride) * kBlockBytes;
        append(to, dst.at + matrix * params.dstNzMatrixStride * size + offset, kBlockBytes);
        std::memcpy(&values[(block * params.nValue + row) * kBlockBytes],
                    instruction.bytes(src, source_of(row) + block * kBlockBytes),
                    std::min<int64_t>(kBlockBytes, length - block * kBlockBytes));
      }
    }
    require(site, total_bytes(merged(to)) == std::ssize(values), "the destination's blocks overlap each other");
    store(instruction, dst, to, values.data());
  }
}

void fill_matrix(const Site& site, const Tensor& dst, const AscendC::InitConstValueParams<uint64_t>& params) {
  const bool is_l0 = dst.memory == Memory::L0A || dst.memory == Memory::L0B;
  require_in(site, "the destination", dst, is_l0 ? dst.memory : Memory::L1);
  require_within(site, "repeatTimes", params.repeatTimes, 0, INT16_MAX);
  require_within(site, "blockNum", params.blockNum, 0, INT16_MAX);
  require_within(site, "dstGap", params.dstGap, 0, INT16_MAX);
  Instruction instruction(site, is_l0 ? PIPE_MTE1 : PIPE_MTE2, params.repeatTimes * params.blockNum);
  const int64_t unit = is_l0 ? kFractalBytes : kBlockBytes;
  Ranges ranges;
  for (int64_t repeat = 0; repeat < params.repeatTimes; ++repeat) {
    append(ranges, dst.at + repeat * (params.blockNum + params.dstGap) * unit, params.blockNum * unit);
  }
  instruction.touch(Use::Write, dst, ranges);
  for (const Range& range : ranges) {
    for (int64_t at = range.begin; at < range.end; at += dst.element_bytes) {
      std::memcpy(instruction.bytes(dst, at), &params.initValue, dst.element_bytes);
    }
  }
}

void load_fractals(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::LoadData2DParams& params) {
  require_within(site, "sid", params.sid, 0, 0);
  require(site, !params.ifTranspose || dst.element_bytes == 2,
          "only 16-bit types transpose; use LoadDataWithTranspose");
  load(site, dst, src, {params.startIndex, params.repeatTimes, params.srcStride, params.dstGap, 0, params.addrMode},
       params.ifTranspose);
}

void load_squares(const Site& site, const Tensor& dst, const Tensor& src,
                  const AscendC::LoadData2dTransposeParams& params) {
  load(site, dst, src, params, true);
}

void multiply(const Site& site, const Tensor& c, const Tensor& a, const Tensor& b, const AscendC::MmadParams& params) {
  require_in(site, "the product", c, Memory::L0C, kProductFractalBytes);
  require_in(site, "the left matrix", a, Memory::L0A);
  require_in(site, "the right matrix", b, Memory::L0B);
  require_within(site, "m", params.m, 0, kMostSide);
  require_within(site, "n", params.n, 0, kMostSide);
  require_within(site, "k", params.k, 0, kMostSide);
  require(site, params.unitFlag == 0 && !params.cmatrixSource, "the host implementation has no unitFlag and no bias");
  const int64_t rows = ceil_div(params.m, kSide), columns = ceil_div(params.n, kSide);
  const int64_t depth = ceil_div(params.k * a.element_bytes, kBlockBytes);
  Instruction instruction(site, PIPE_M, rows * columns * depth);
  if (rows * columns * depth == 0) return;
  instruction.touch(Use::Read, a, fractals_of(a, rows * depth, params.m == 1 ? kBlockBytes : kFractalBytes));
  instruction.touch(Use::Read, b, fractals_of(b, columns * depth));
  instruction.touch(Use::Write, c, fractals_of(c, rows * columns, kProductFractalBytes));
  (c.type == Type::Float ? multiply_as<float> : multiply_as<uint32_t>)(instruction, c, a, b, params);
  if ((params.m / kSide) * (params.n / kSide) >= kFractalsThatOrder) {
    instruction.core.known[PIPE_M][PIPE_M] = instruction.core.issued[PIPE_M];
  }
}

void store_product(const Site& site, const Tensor& dst, const Tensor& src, const AscendC::FixpipeParamsV220& params) {
  require_in(site, "the destination", dst, Memory::Global);
  require_in(site, "the source", src, Memory::L0C);
  require_within(site, "nSize", params.nSize, 0, kMostSide);
  require_within(site, "mSize", params.mSize, 0, 8192);
  require_within(site, "srcStride", params.srcStride, 0, UINT16_MAX);
  require_within(site, "dstStride", params.dstStride, 1, UINT32_MAX);
  require(site, params.unitFlag == 0 && params.ndNum == 1, "the host implementation needs unitFlag 0 and ndNum 1");
  const QuantMode_t needed = dst.type == Type::Half ? F322F16 : dst.type == Type::Bfloat16 ? F322BF16 : NoQuant;
  constexpr const char* kModes[] = {"NoQuant", "F322F16", "F322BF16"};
  require(site, params.quantPre == needed, "storing {} needs quantPre = {}", name_of(dst.type), kModes[needed]);
  const int64_t size = dst.element_bytes, rows = params.mSize, columns = params.nSize;
  require(site, rows <= 1 || columns <= params.dstStride, "the destination's rows overlap each other");
  Instruction instruction(site, PIPE_FIX, rows * ceil_div(columns * size, kBlockBytes));
  const auto source_of = [&](int64_t row, int64_t column) {
    return src.at + ((column / kSide * params.srcStride + row) * kSide + column % kSide) * src.element_bytes;
  };
  Ranges from, to;
  for (int64_t first = 0; first < columns; first += kSide) {
    append(from, source_of(0, first), rows * kSide * src.element_bytes);
  }
  instruction.touch(Use::Read, src, from);
  std::vector<uint8_t> values(rows * columns * size);
  for (int64_t row = 0; row < rows; ++row) {
    append(to, dst.at + row * params.dstStride * size, columns * size);
    for (int64_t column = 0; column < columns; ++column) {
      const double value = load_number(src.type, instruction.bytes(src, source_of(row, column)));
      store_number(dst.type, params.reluEn && value < 0 ? 0 : value, &values[(row * columns + column) * size]);
    }
  }
  store(instruction, dst, to, values.data());
}

}  // namespace ascend_host
