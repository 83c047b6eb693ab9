#include "bindings.h"
#include "sim/simulate.h"
#include "support/error.h"

namespace nb = nanobind;

NB_MODULE(_core, module) {
  // Array types are kept for the life of the process, and through them so may be a script's kernels.
  nb::set_leak_warnings(false);
  const nb::object base = nb::steal(PyErr_NewException("tilewright._core.TVMError", nullptr, nullptr));
  module.attr("TVMError") = base;
  const auto bases = [&](auto... builtins) { return nb::make_tuple(nb::handle(builtins)..., base); };
  const nb::exception<tw::CompileError> compile_error(module, "CompileError", bases(PyExc_ValueError));
  const nb::exception<tw::ArgumentError> argument_error(module, "ArgumentError",
                                                        bases(PyExc_TypeError, PyExc_ValueError));
  const nb::exception<tw::DeviceError> device_error(module, "DeviceError", bases(PyExc_RuntimeError));
  const nb::exception<tw::StorageError> storage_error(module, "StorageError", bases(PyExc_OSError));
  const nb::exception<tw::InternalError> internal_error(module, "InternalError", bases(PyExc_RuntimeError));
  const nb::exception<tw::sim::SimulationError> simulation_error(module, "SimulationError", bases(PyExc_RuntimeError));
  base.attr("__doc__") = "The base of the core's errors, each of which is also the built-in kind that fits it.";
  compile_error.attr("__doc__") = "The program, the target or an option is refused.";
  argument_error.attr("__doc__") = "An argument does not fit. Nothing has run.";
  device_error.attr("__doc__") = "The driver or NVRTC is missing or has failed, or a CPU kernel's assertion failed.";
  storage_error.attr("__doc__") = "An export, or a command on the cache, cannot read or write its file.";
  internal_error.attr("__doc__") = "A fault in Tilewright.";
  simulation_error.attr("__doc__") = "The simulator found a race, a deadlock or another fault in the kernel.";
  bind_ir(module);
  bind_collectives(module);
  bind_signatures(module);
  bind_kernels(module);
  bind_product_time(module);
  bind_limits(module);
  bind_storage(module);
  bind_dispatcher(module);
  bind_tuning(module);
  bind_tensors(module);
  bind_operators(module);
  bind_automatic(module);
  bind_schedules(module);
  bind_modules(module);
  bind_graphs(module);
}
