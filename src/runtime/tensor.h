#pragma once

#include <dlpack/dlpack.h>

#include <optional>
#include <span>
#include <string>

#include "support/dtype.h"

// How arrays from outside, described by DLPack, hold our types.

namespace tw::runtime {

/// 4-bit elements travel two to a byte along the last axis.
inline bool is_packed(DType dtype) { return bits(dtype) == 4; }

/// The type of the array that is made to hold `dtype`: bytes for packed types, and float32 for TF32.
DType storage_type(DType dtype);
/// A 4-bit type gives its pairs.
DLDataType to_dlpack(DType dtype);
/// Whether an array of type `given` may be passed for a tensor of type `dtype`.
bool can_hold(DLDataType given, DType dtype);

std::string describe(DLDataType dtype);
std::string describe(DLDevice device);
/// As Python prints a tuple.
std::string describe(std::span<const int64_t> sizes);

}  // namespace tw::runtime
