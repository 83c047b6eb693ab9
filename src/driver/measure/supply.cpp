#include "driver/measure/supply.h"

#include <cstring>
#include <random>

#include "ir/op.h"
#include "support/arithmetic.h"

namespace tw::driver {
namespace {

class Source {
 public:
  Source(DType dtype, Supply supply, std::seed_seq seeds)
      : dtype_(dtype),
        supply_(is_float(dtype) || supply == Supply::Zero || supply == Supply::One ? supply : Supply::Integer),
        engine_(seeds),
        integers_(is_float(dtype) || is_signed_integer(dtype) ? -2 : 0, dtype == DType::Bool ? 1 : 2) {}

  uint64_t next_bits() { return Scalar::of_float(dtype_, next_value()).bits; }

 private:
  double next_value() {
    switch (supply_) {
      case Supply::Zero:
        return 0;
      case Supply::One:
        return 1;
      case Supply::Integer:
        return integers_(engine_);
      case Supply::Normal:
        return normal_(engine_) - 1;
      case Supply::Randn:
        return normal_(engine_);
      default:
        return uniform_(engine_);
    }
  }

  DType dtype_;
  Supply supply_;
  std::mt19937_64 engine_;
  std::uniform_int_distribution<int> integers_;
  std::uniform_real_distribution<double> uniform_{-1, 1};
  std::normal_distribution<double> normal_;
};

}  // namespace

HostTensor generate(DType dtype, std::vector<int64_t> shape, Supply supply, uint64_t seed) {
  const bool in_pairs = runtime::is_packed(dtype);
  if (in_pairs && !shape.empty()) shape.back() = ceil_div(shape.back(), 2);
  HostTensor tensor = HostTensor::row_major(runtime::storage_type(dtype), std::move(shape));
  tensor.data.resize(tensor.span_bytes());
  const int64_t width = bytes(tensor.dtype);
  for_each_chunk(product(tensor.shape), [&](int64_t first, int64_t last) {
    Source source(dtype, supply, {seed, seed >> 32, static_cast<uint64_t>(first / kChunk)});
    for (int64_t index = first; index < last; ++index) {
      uint64_t bits = source.next_bits();
      if (in_pairs) bits |= source.next_bits() << 4;
      std::memcpy(&tensor.data[index * width], &bits, width);
    }
  });
  return tensor;
}

}  // namespace tw::driver
