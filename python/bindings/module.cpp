#include "bindings.h"
#include "sim/simulate.h"
#include "support/error.h"

namespace nb = nanobind;

NB_MODULE(_core, module) {
  // Array types are kept for the life of the process, and through them so may be a script's kernels.
  nb::set_leak_warnings(false);
  const nb::exception<tw::CompileError> compile_error(module, "CompileError", PyExc_ValueError);
  const nb::exception<tw::ArgumentError> argument_error(
      module, "ArgumentError", nb::make_tuple(nb::handle(PyExc_TypeError), nb::handle(PyExc_ValueError)));
  const nb::exception<tw::DeviceError> device_error(module, "DeviceError", PyExc_RuntimeError);
  const nb::exception<tw::StorageError> storage_error(module, "StorageError", PyExc_OSError);
  const nb::exception<tw::InternalError> internal_error(module, "InternalError", PyExc_RuntimeError);
  const nb::exception<tw::sim::SimulationError> simulation_error(module, "SimulationError", PyExc_RuntimeError);
  bind_ir(module);
  bind_signatures(module);
  bind_kernels(module);
  bind_product_time(module);
  bind_storage(module);
  bind_dispatcher(module);
  bind_tuning(module);
  bind_tensors(module);
  bind_operators(module);
  bind_automatic(module);
  bind_schedules(module);
}
