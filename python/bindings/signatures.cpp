#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "runtime/signature.h"
#include "runtime/tensor.h"

namespace nb = nanobind;

void bind_signatures(nb::module_& module) {
  using tw::runtime::Formula;
  using tw::runtime::ParameterSpec;
  using tw::runtime::Signature;
  using enum Formula::Kind;

  nb::enum_<Formula::Kind> kinds(module, "FormulaKind");
  for (const auto& [name, kind] :
       std::initializer_list<std::pair<const char*, Formula::Kind>>{{"Constant", Constant},
                                                                    {"Slot", Slot},
                                                                    {"Cast", Cast},
                                                                    {"Select", Select},
                                                                    {"Add", Add},
                                                                    {"Sub", Sub},
                                                                    {"Mul", Mul},
                                                                    {"FloorDiv", FloorDiv},
                                                                    {"FloorMod", FloorMod},
                                                                    {"TruncDiv", TruncDiv},
                                                                    {"TruncMod", TruncMod},
                                                                    {"Min", Min},
                                                                    {"Max", Max},
                                                                    {"Equal", Equal},
                                                                    {"Less", Less},
                                                                    {"BitAnd", BitAnd},
                                                                    {"BitOr", BitOr},
                                                                    {"BitXor", BitXor},
                                                                    {"ShiftLeft", ShiftLeft},
                                                                    {"ShiftRight", ShiftRight}}) {
    kinds.value(name, kind);
  }
  nb::class_<Formula>(module, "Formula")
      .def_ro("kind", &Formula::kind)
      .def_ro("value", &Formula::value)
      .def_ro("operands", &Formula::operands)
      .def_ro("text", &Formula::text)
      .def("reads", &Formula::reads)
      .def("is_linear_in", &Formula::is_linear_in);
  nb::class_<ParameterSpec>(module, "ParameterSpec")
      .def_ro("name", &ParameterSpec::name)
      .def_ro("is_tensor", &ParameterSpec::is_tensor)
      .def_ro("shape", &ParameterSpec::shape)
      .def_ro("strides", &ParameterSpec::strides)
      .def_ro("touched", &ParameterSpec::touched)
      .def_ro("written", &ParameterSpec::written)
      .def_prop_ro("is_packed", [](const ParameterSpec& spec) { return tw::runtime::is_packed(spec.dtype); })
      .def_prop_ro("storage_type",
                   [](const ParameterSpec& spec) { return name_of(tw::runtime::storage_type(spec.dtype)); });
  nb::class_<Signature>(module, "Signature")
      .def_ro("name", &Signature::name)
      .def_ro("parameters", &Signature::parameters)
      .def_prop_ro("symbol_count", [](const Signature& signature) { return signature.symbols.size(); });
}
