#pragma once

#include <dlpack/dlpack.h>

#include <string>

#include "data/tensor.hpp"
#include "support/dtype.h"

// Public tensors, as the runtime sees them.

namespace tw::jit {

using tilewright::jit::ElementType;
using tilewright::jit::TensorBase;

/// Fails with UNSUPPORTED_TYPE for `Other`.
[[nodiscard]] DType dtype_of(ElementType type);
[[nodiscard]] inline DLDevice device_of(const TensorBase& tensor) {
  return tensor.device() < 0 ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, tensor.device()};
}

/// Refuses a shape in which a product of any of the sizes, in bytes, would overflow an int64.
[[nodiscard]] size_t count_elements(const TensorBase::Shape& shape, size_t element_size);
/// Uninitialised, with the element type of `like`.
[[nodiscard]] TensorBase allocate_on(DLDevice device, const TensorBase& like, TensorBase::Shape shape);
/// Such as "(2, 3)".
[[nodiscard]] std::string describe_shape(const TensorBase::Shape& shape);

/// Copies within a device or between it and the host, in the order of a `CUstream`. On a GPU the two must not overlap.
void copy_bytes(DLDevice device, void* destination, const void* source, size_t size, void* stream = nullptr);

}  // namespace tw::jit
