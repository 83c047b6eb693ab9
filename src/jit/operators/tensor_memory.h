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

/// Gives the tensor that shape, or new memory of that shape on `device` if it has another count of elements.
void resize_on(DLDevice device, TensorBase& tensor, const TensorBase::Shape& shape);
/// Such as "(2, 3)".
[[nodiscard]] std::string describe_shape(const TensorBase::Shape& shape);

/// Copies within a device or between it and the host, in the order of a `CUstream`. On a GPU the two must not overlap.
void copy_bytes(DLDevice device, void* destination, const void* source, size_t size, void* stream = nullptr);

}  // namespace tw::jit
