#include "driver/measure/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ir/op.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::driver {
namespace {

constexpr double kNearMiss = 10;

/// A tensor's elements in row-major order.
class Elements {
 public:
  explicit Elements(const HostTensor& tensor) : dtype_(tensor.dtype), width_(bytes(dtype_)), data_(tensor.data.data()) {
    ensure(std::ssize(tensor.data) == tensor.span_bytes(), "a tensor to compare has all its data");
    if (tensor.strides != HostTensor::row_major(dtype_, tensor.shape).strides) {
      packed_ = HostTensor(tensor).packed().data;
      data_ = packed_.data();
    }
    if (width_ > 2 || product(tensor.shape) < kChunk) return;
    for (uint64_t pattern = 0; pattern < uint64_t{1} << 8 * width_; ++pattern) {
      values_.push_back(Scalar{dtype_, pattern}.as_float());
    }
  }
  Elements(const Elements&) = delete;
  Elements& operator=(const Elements&) = delete;

  double operator[](int64_t index) const {
    if (dtype_ == DType::F32) return read<float>(index);
    if (values_.empty()) return scalar(index).as_float();
    return values_[width_ == 2 ? read<uint16_t>(index) : read<uint8_t>(index)];
  }

  [[nodiscard]] Scalar scalar(int64_t index) const {
    Scalar element{dtype_};
    std::memcpy(&element.bits, data_ + index * width_, width_);
    return element;
  }

  [[nodiscard]] std::string text(int64_t index) const {
    if (is_float(dtype_)) return fmt::format("{}", (*this)[index]);
    return dtype_ == DType::U64 ? std::to_string(scalar(index).bits) : std::to_string(scalar(index).as_int());
  }

 private:
  template <class T>
  [[nodiscard]] T read(int64_t index) const {
    T value;
    std::memcpy(&value, data_ + index * sizeof value, sizeof value);
    return value;
  }

  DType dtype_;
  int64_t width_;
  const char* data_;
  std::string packed_;
  /// The value of each pattern of a narrow type, since decoding one is slow.
  std::vector<double> values_;
};

/// Doubles would make neighbouring 64-bit integers equal.
double integer_distance(Scalar a, Scalar b) {
  const auto value = [](Scalar x) { return x.dtype == DType::U64 ? __int128_t{x.bits} : __int128_t{x.as_int()}; };
  return std::abs(static_cast<double>(value(a) - value(b)));
}

/// Of the finite elements. Their largest scales the rest, so that the squares cannot overflow.
double root_mean_square(const Elements& elements, int64_t count) {
  std::vector<double> norms(ceil_div(count, kChunk));
  for_each_chunk(count, [&](int64_t first, int64_t last) {
    const auto size = [&](int64_t index) { return std::isfinite(elements[index]) ? std::abs(elements[index]) : 0; };
    double largest = std::numeric_limits<double>::min();
    for (int64_t index = first; index < last; ++index) largest = std::max(largest, size(index));
    double sum = 0;
    for (int64_t index = first; index < last; ++index) sum += size(index) / largest * (size(index) / largest);
    norms[first / kChunk] = largest * std::sqrt(sum / static_cast<double>(count));
  });
  return std::accumulate(norms.begin(), norms.end(), 0.0, [](double a, double b) { return std::hypot(a, b); });
}

/// The elements that are off by more than some bound.
struct Misses {
  int64_t count = 0;
  int64_t first = 0;
};

}  // namespace

void Tolerance::check() const {
  if (!(relative >= 0 && absolute >= 0 && near_misses >= 0)) {
    throw ArgumentError(fmt::format("rtol, atol and max_mismatched_ratio must be at least 0, but are {}, {} and {}",
                                    relative, absolute, near_misses));
  }
}

std::optional<std::string> mismatch(const HostTensor& result, const HostTensor& reference, const Tolerance& tolerance,
                                    std::string_view result_name, std::string_view reference_name) {
  tolerance.check();
  if (result.shape != reference.shape) {
    return fmt::format("{} has the shape {}, but {} has {}", result_name, runtime::describe(result.shape),
                       reference_name, runtime::describe(reference.shape));
  }
  const int64_t count = product(result.shape);
  const Elements got(result);
  const Elements want(reference);
  const bool are_integers = is_integer(result.dtype) && is_integer(reference.dtype);

  const auto misses_beyond = [&](double relative, double absolute) {
    std::vector<Misses> chunks(ceil_div(count, kChunk));
    for_each_chunk(count, [&](int64_t first, int64_t last) {
      Misses misses;
      for (int64_t index = first; index < last; ++index) {
        const double a = got[index];
        const double b = want[index];
        const double distance =
            are_integers ? integer_distance(got.scalar(index), want.scalar(index)) : std::abs(a - b);
        const bool is_close = std::isfinite(a) && std::isfinite(b) ? distance <= absolute + relative * std::abs(b)
                                                                   : a == b || (std::isnan(a) && std::isnan(b));
        if (!is_close && misses.count++ == 0) misses.first = index;
      }
      chunks[first / kChunk] = misses;
    });
    return std::accumulate(chunks.begin(), chunks.end(), Misses{}, [](const Misses& a, const Misses& b) {
      return Misses{a.count + b.count, a.count > 0 ? a.first : b.first};
    });
  };

  const Misses missed = misses_beyond(tolerance.relative, tolerance.absolute);
  if (missed.count == 0) return std::nullopt;
  const Misses gross =
      misses_beyond(kNearMiss * tolerance.relative,
                    kNearMiss * tolerance.absolute + tolerance.relative * root_mean_square(want, count));
  const bool are_few = static_cast<double>(missed.count) <= tolerance.near_misses * static_cast<double>(count);
  if (gross.count == 0 && are_few) return std::nullopt;

  const int64_t index = gross.count > 0 ? gross.first : missed.first;
  std::vector<int64_t> position = HostTensor::row_major(result.dtype, result.shape).strides;
  for (size_t axis = 0; axis < position.size(); ++axis) position[axis] = index / position[axis] % result.shape[axis];
  return fmt::format(
      "{} of {} elements differ, {} of them grossly (rtol={}, atol={}, max_mismatched_ratio={}); at {}, {} is {} and "
      "{} is {}",
      missed.count, count, gross.count, tolerance.relative, tolerance.absolute, tolerance.near_misses,
      runtime::describe(position), result_name, got.text(index), reference_name, want.text(index));
}

}  // namespace tw::driver
