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

/// Python's `Kernel`.
struct BoundKernel {
  BoundKernel(const Function& function, const std::vector<int64_t>& out_idx, const std::vector<size_t>& pointers,
              const driver::Target& target, const driver::Settings& settings, bool source_only);

  Convention convention;
  driver::CompiledFunction compiled;
};

/// Checks `arguments`, allocates the outputs, and runs the function. Returns None, the one output, or a list of them.
nanobind::object invoke(const driver::CompiledFunction& function, const Convention& convention,
                        std::span<PyObject* const> arguments);

/// Runs a finished call on a stream. It is called without the GIL.
using Launch = std::function<void(runtime::Call& call, void* stream)>;
/// The same, for code that was not compiled in this process.
nanobind::object invoke(const runtime::Signature& signature, const Launch& launch, const Convention& convention,
                        std::span<PyObject* const> arguments);

/// An input of zeros for a scalar parameter, or for a tensor whose shape is constant.
nanobind::object zeros_for(const runtime::Signature& signature, size_t parameter);

}  // namespace tw::python
