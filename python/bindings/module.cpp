#include "bindings.h"
#include "sim/simulate.h"
#include "support/error.h"

namespace nb = nanobind;

namespace {

/// Makes `Error` arrive in Python as a new class with the given bases.
template <class Error>
void bind_error(nb::module_& module, const char* name, nb::handle bases) {
  const nb::exception<Error> type(module, name, bases);
  type.attr("__module__") = "tilewright";
}

}  // namespace

NB_MODULE(_core, module) {
  bind_error<tw::CompileError>(module, "CompileError", PyExc_ValueError);
  bind_error<tw::ArgumentError>(module, "ArgumentError",
                                nb::make_tuple(nb::handle(PyExc_TypeError), nb::handle(PyExc_ValueError)));
  bind_error<tw::DeviceError>(module, "DeviceError", PyExc_RuntimeError);
  bind_error<tw::InternalError>(module, "InternalError", PyExc_RuntimeError);
  bind_error<tw::sim::SimulationError>(module, "SimulationError", PyExc_RuntimeError);
  bind_ir(module);
  bind_kernels(module);
}
