#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/call.h"

namespace tw::driver {

/// A copy of an array, which can go to another process.
struct HostTensor {
  /// Never a 4-bit type: those are held as bytes.
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  /// In elements, and never negative.
  std::vector<int64_t> strides;
  /// From the first element to the last. Left empty where only the description matters.
  std::string data;

  /// Without data.
  static HostTensor row_major(DType dtype, std::vector<int64_t> shape);
  /// The size that `data` must have.
  [[nodiscard]] int64_t span_bytes() const;
  /// The same elements in row-major order, with no gaps.
  [[nodiscard]] HostTensor packed() &&;
  bool operator==(const HostTensor&) const = default;
};

/// What a call gives for one parameter.
struct Argument {
  enum class Kind : uint8_t {
    /// A tensor that is left out.
    Absent,
    /// A tensor of rank 0 holds the value.
    Scalar,
    Tensor,
    /// The tensor's address is given for a scalar parameter.
    Address,
    /// The call makes it.
    Output,
  };

  Kind kind = Kind::Absent;
  HostTensor value;
};

/// Gives the address at which a parameter's tensor lies.
using Placer = std::function<uint64_t(size_t parameter, const HostTensor& tensor)>;

/// Makes and finishes the call. `ordinal` is the device of a CUDA call. Without `place`, the tensors get aligned and
/// disjoint addresses that hold nothing, so the call can be asked about but not launched.
void give_arguments(runtime::Call& call, const std::vector<Argument>& arguments, int ordinal = 0,
                    const Placer& place = {});

/// Runs `work(first, last)` on all cores, over runs of `kChunk` indices that make up [0, count). It must not throw.
constexpr int64_t kChunk = 1 << 16;
void for_each_chunk(int64_t count, const std::function<void(int64_t first, int64_t last)>& work);

}  // namespace tw::driver
