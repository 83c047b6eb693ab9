#pragma once

#include <nanobind/nanobind.h>

#include "driver/compiled_function.h"

namespace tw::python {

/// The positions of the parameters that Python passes in a way of its own.
struct Convention {
  /// The call makes and returns these tensors.
  std::vector<size_t> outputs;
  /// An array may stand for its address in these scalars.
  std::vector<size_t> pointers;
};

/// Checks `arguments`, allocates the outputs, and runs the function. Returns None, the one output, or a list of them.
nanobind::object invoke(const driver::CompiledFunction& function, const Convention& convention,
                        const nanobind::args& arguments);

/// An input of zeros for a scalar parameter, or for a tensor whose shape is constant.
nanobind::object zeros_for(const runtime::Signature& signature, size_t parameter);

}  // namespace tw::python
