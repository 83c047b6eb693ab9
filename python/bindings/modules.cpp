#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "driver/measure/timer.h"
#include "expressions.h"
#include "invoke.h"
#include "runtime/cuda_device.h"
#include "te/module/loops.h"
#include "te/module/program.h"
#include "te/module/registry.h"
#include "te/module/stored.h"
#include "tuples.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tw::python {
namespace {

using te::Array;
using te::StoredFunction;
using Command = std::vector<std::string>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// A reference to a Python object, which any thread may copy and drop.
using Held = std::shared_ptr<PyObject>;

Held hold(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            const nb::gil_scoped_acquire locked;
            Py_DECREF(held);
          }};
}

constexpr const char* kCapsuleName = "dltensor";

nb::object to_capsule(const Array& array) {
  // A consumer renames the capsule, and then runs the deleter itself.
  return nb::steal(PyCapsule_New(array.to_dlpack(), kCapsuleName, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kCapsuleName) == 0) return;
    auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kCapsuleName));
    managed->deleter(managed);
  }));
}

Array from_capsule(nb::handle capsule) {
  auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  if (managed == nullptr || PyCapsule_SetName(capsule.ptr(), "used_dltensor") != 0) throw nb::python_error();
  const std::shared_ptr<DLManagedTensor> owner(managed, [](DLManagedTensor* self) {
    const nb::gil_scoped_acquire locked;
    if (self->deleter != nullptr) self->deleter(self);
  });
  return Array::over(managed->dl_tensor, owner);
}

DLDevice device_of(int type, int ordinal) { return {static_cast<DLDeviceType>(type), ordinal}; }

void bind_arrays(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def_static("allocate", [](std::vector<int64_t> shape, DType dtype, int type,
                                 int id) { return Array::allocate(std::move(shape), dtype, device_of(type, id)); })
      .def_static("from_dlpack", from_capsule)
      .def("to_dlpack", to_capsule)
      .def("copy_from", &Array::copy_from, WithoutGil())
      // An array of this type and shape over memory that the caller keeps alive.
      .def("on_host_at",
           [](const Array& self, uintptr_t address) {
             return Array{
                 {std::shared_ptr<void>(), reinterpret_cast<void*>(address)}, {kDLCPU, 0}, self.dtype, self.shape};
           })
      .def_ro("shape", &Array::shape)
      .def_ro("dtype", &Array::dtype)
      .def_prop_ro("device_type", [](const Array& self) { return static_cast<int>(self.device.device_type); })
      .def_prop_ro("device_id", [](const Array& self) { return self.device.device_id; });
  module.def("synchronize", [](int type, int id) { te::synchronize(device_of(type, id)); }, WithoutGil());
  module.def("cuda_device_at", runtime::query_cuda_device);
}

std::any pack(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (int64_t number = 0; PyLong_CheckExact(value.ptr()) && nb::try_cast(value, number)) return number;
  if (PyFloat_CheckExact(value.ptr())) return nb::cast<double>(value);
  if (std::string text; PyUnicode_CheckExact(value.ptr()) && nb::try_cast(value, text)) return text;
  if (nb::isinstance<Array>(value)) return nb::cast<Array>(value);
  return hold(value);
}

template <class... Kinds>
nb::object unpack_as(const std::any& value) {
  if (const Held* held = std::any_cast<Held>(&value)) return nb::borrow(held->get());
  if (!value.has_value()) return nb::none();
  nb::object result;
  ((value.type() == typeid(Kinds) ? void(result = nb::cast(std::any_cast<Kinds>(value))) : void()), ...);
  if (!result.is_valid()) throw ArgumentError("a registered function passed a C++ object that Python cannot hold");
  return result;
}
constexpr auto kUnpack = unpack_as<bool, int64_t, double, std::string, Array>;

void bind_registry(nb::module_& module) {
  module.def("register_function", [](const std::string& name, const nb::callable& function, bool replace) {
    const auto packed = [held = hold(function)](const std::vector<std::any>& values) {
      const nb::gil_scoped_acquire locked;
      return pack(nb::handle(held.get())(*tuple_of(values.size(), [&](size_t at) { return kUnpack(values[at]); })));
    };
    te::register_function(name, packed, replace);
  });
  module.def("registered_names", te::registered_names);
  module.def("registered_function", [](const std::string& name) {
    return nb::cpp_function([function = te::registered_function(name)](const nb::args& arguments) {
      std::vector<std::any> values;
      for (const nb::handle argument : arguments) values.push_back(pack(argument));
      return kUnpack(function(values));
    });
  });
}

void bind_files(nb::module_& module) {
  using Path = const std::filesystem::path&;
  using Functions = const std::vector<const StoredFunction*>&;
  static constexpr auto kRecords = [](Functions functions) {
    te::Records records;
    for (const StoredFunction* function : functions) records.push_back(function->encode());
    return records;
  };
  nb::class_<StoredFunction>(module, "StoredFunction")
      .def(
          "__init__",
          [](StoredFunction* self, const BoundKernel& kernel) { new (self) StoredFunction(kernel.compiled); },
          WithoutGil())
      .def_prop_ro("name", [](const StoredFunction& self) { return self.signature().name; })
      .def("__call__", [](const StoredFunction& self, const nb::args& arguments) {
        const Launch launch = [&](runtime::Call& call, void* stream) { self.launch(call, stream); };
        return invoke(self.signature(), launch, {}, items_of(arguments));
      });
  module.def("load_functions", [](Path path) {
    nb::list functions;
    for (const std::string& record : te::read_records(path)) {
      functions.append(nb::cast(new StoredFunction(record), nb::rv_policy::take_ownership));
    }
    return functions;
  });
  module.def(
      "save_object", [](Functions all, Path path, const Command& cc) { te::save_object(kRecords(all), path, cc); },
      WithoutGil());
  module.def(
      "save_library",
      [](Functions all, const BoundKernel* entry, Path path, const Command& cc) {
        te::save_library(kRecords(all), entry != nullptr ? &entry->compiled : nullptr, path, cc);
      },
      "functions"_a, "entry"_a.none(), "path"_a, "compiler"_a, WithoutGil());
  module.def("link_objects", te::link_objects, WithoutGil());
}

void bind_programs(nb::module_& module) {
  using te::LoweredSchedule;
  module.def("make_extern_call", [](const te::Origin& origin, std::string function,
                                    const std::vector<std::variant<te::Tensor, Expr, std::string, size_t>>& arguments,
                                    const std::vector<te::Tensor>& like_outputs) {
    te::ExternCall call{std::move(function)};
    for (const auto& argument : arguments) {
      std::visit(
          [&]<class Kind>(const Kind& value) {
            if constexpr (std::is_same_v<Kind, size_t>) {
              call.arguments.emplace_back(te::ExternCall::Output{value});
            } else {
              call.arguments.emplace_back(value);
            }
          },
          argument);
    }
    std::vector<te::TensorType> outputs;
    outputs.reserve(like_outputs.size());
    for (const te::Tensor& output : like_outputs) outputs.push_back({output.shape(), output.dtype()});
    return te::make_extern_call(origin, std::move(call), outputs);
  });
  nb::class_<LoweredSchedule>(module, "LoweredSchedule")
      .def("__init__", [](LoweredSchedule* self, const Function& function) { new (self) LoweredSchedule{function}; })
      .def(
          "__init__",
          [](LoweredSchedule* self, const te::Schedule& schedule, const std::optional<std::vector<te::Argument>>& given,
             const std::string& name, bool for_gpu, const te::Binds& binds) {
            new (self) LoweredSchedule(
                te::lower_with_calls(schedule, given ? *given : te::default_arguments(schedule), name, for_gpu, binds));
          },
          "schedule"_a, "arguments"_a.none(), "name"_a, "for_gpu"_a, "binds"_a = te::Binds())
      .def_ro("function", &LoweredSchedule::function)
      .def_prop_ro("calls",
                   [](const LoweredSchedule& self) {
                     nb::list calls;
                     for (const auto& [op, after] : self.calls) {
                       calls.append(nb::make_tuple(op->name, te::as<te::ExternCall>(op)->function, after));
                     }
                     return calls;
                   })
      .def("unrolled",
           [](const LoweredSchedule& self, int64_t statements, int64_t depth, int64_t extent, bool expand) {
             return LoweredSchedule{te::unroll_loops(self.function, {statements, depth, extent, expand}), self.calls};
           })
      .def("without_vectors", [](const LoweredSchedule& self) {
        return LoweredSchedule{te::serialize_vector_loops(self.function), self.calls};
      });
  nb::class_<te::Program>(module, "Program")
      .def(nb::init<const LoweredSchedule&, const driver::Target&, const driver::Settings&>(), WithoutGil())
      .def_prop_ro("kernel_source", &te::Program::source)
      .def("__call__", [](const te::Program& self, const nb::args& arguments) {
        const Held owner = hold(arguments);
        const Launch launch = [&](runtime::Call& call, void* stream) { self.launch(call, stream, owner); };
        return invoke(self.signature(), launch, {}, items_of(arguments));
      });
}

/// The milliseconds that each of `repeat` series of `number` calls takes, on a CUDA device or else on the CPU.
std::vector<double> time_series(const nb::callable& call, std::optional<int> device, int64_t number, int64_t repeat) {
  const auto series = [&] {
    for (int64_t count = 0; count < number; ++count) {
      call();
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
  };
  return driver::make_timer({series}, {device})->measure(repeat);
}

}  // namespace
}  // namespace tw::python

void bind_modules(nb::module_& module) {
  tw::python::bind_arrays(module);
  tw::python::bind_registry(module);
  tw::python::bind_files(module);
  tw::python::bind_programs(module);
  module.def("time_series", tw::python::time_series, "call"_a, "device"_a.none(), "number"_a, "repeat"_a);
}
