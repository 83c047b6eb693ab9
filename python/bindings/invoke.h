#pragma once

#include <nanobind/nanobind.h>

#include "driver/compiled_function.h"

namespace tw::python {

/// Checks `arguments`, allocates the parameters at the positions in `outputs`, and runs the function.
/// Returns None, the one output, or a list of them.
nanobind::object invoke(const driver::CompiledFunction& function, const std::vector<size_t>& outputs,
                        const nanobind::args& arguments);

/// An input of zeros for a scalar parameter, or for a tensor whose shape is constant.
nanobind::object zeros_for(const runtime::Signature& signature, size_t parameter);

}  // namespace tw::python
