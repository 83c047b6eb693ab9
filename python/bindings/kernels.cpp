#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "bindings.h"
#include "driver/export.h"
#include "invoke.h"
#include "runtime/cuda_device.h"
#include "runtime/thread_pool.h"
#include "support/error.h"
#include "targets/cpu/product_tile.h"
#include "targets/cuda/nvrtc.h"
#include "targets/host/interface.h"
#include "targets/llvm/machine.h"
#include "tuples.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tw::python {
namespace {

using driver::Settings;
using driver::Target;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// The simulator prints to `sys.stdout`, and stops at Ctrl-C.
Settings with_python_hooks(Settings settings) {
  settings.simulator_hooks.print = [](std::string_view line) {
    const nb::gil_scoped_acquire locked;
    nb::print(nb::str(line.data(), line.size()));
  };
  settings.simulator_hooks.poll = [] {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  return settings;
}

/// The caller keeps `editor` alive. A reference from here would hide cycles from the garbage collector.
void edit_cuda_source(Settings& settings, nb::handle editor) {
  settings.edit_cuda_source = [editor](const std::string& source, const Target& target) {
    const nb::gil_scoped_acquire locked;
    const nb::object edited = editor(source, nb::cast(target, nb::rv_policy::copy));
    if (!nb::isinstance<nb::str>(edited)) throw nb::type_error("a CUDA postprocessing callback must return a string");
    return nb::cast<std::string>(edited);
  };
}

std::vector<size_t> output_positions(const Function& function, const std::vector<int64_t>& out_idx) {
  const auto count = static_cast<int64_t>(function.parameters.size());
  std::vector<size_t> positions;
  for (const int64_t index : out_idx) {
    if (index < -count || index >= count) {
      refuse(function.span, "out_idx has {}, but {} has {} parameters", index, function.name, count);
    }
    const size_t position = index < 0 ? index + count : index;
    if (const Var* scalar = std::get_if<Var>(&function.parameters[position])) {
      refuse(function.span, "out_idx has {}, but '{}' is a scalar; only tensors can be outputs", index,
             (*scalar)->name);
    }
    if (std::ranges::find(positions, position) != positions.end()) {
      refuse(function.span, "out_idx names parameter {} twice", position);
    }
    positions.push_back(position);
  }
  return positions;
}

/// (name, dtype, shape) for each parameter. A scalar has no shape, and a dynamic size is its text.
nb::list describe_parameters(const runtime::Signature& signature) {
  nb::list parameters;
  for (const runtime::ParameterSpec& spec : signature.parameters) {
    nb::list shape;
    for (const runtime::Formula& size : spec.shape) {
      shape.append(size.kind == runtime::Formula::Kind::Constant ? nb::cast(size.value) : nb::cast(size.text));
    }
    parameters.append(
        nb::make_tuple(spec.name, name_of(spec.dtype), spec.is_tensor ? nb::object(nb::tuple(shape)) : nb::none()));
  }
  return parameters;
}

nb::list dump_passes(const BoundKernel& kernel) {
  nb::list dumps;
  for (const auto& dump : kernel.compiled.dump_passes())
    dumps.append(nb::make_tuple(dump.pass, dump.kernel, dump.text));
  return dumps;
}

std::vector<std::filesystem::path> export_kernel(const BoundKernel& kernel, const std::filesystem::path& path,
                                                 const std::string& name, const std::vector<std::string>& compiler) {
  const driver::CompiledFunction& compiled = kernel.compiled;
  const auto [library, header] = driver::export_library(compiled.function(), compiled.target(), compiled.settings(),
                                                        {path, name, compiler, kernel.convention.pointers});
  return {library, header};
}

void bind_devices(nb::module_& module) {
  using runtime::CudaDevice;
  nb::class_<CudaDevice>(module, "CudaDevice")
      .def_ro("name", &CudaDevice::name)
      .def_ro("capability", &CudaDevice::capability)
      .def_ro("multiprocessors", &CudaDevice::multiprocessors)
      .def_ro("shared_bytes", &CudaDevice::shared_bytes);
  module.def("has_cuda_device", runtime::has_cuda_device);
  module.def("cuda_device", [] { return runtime::query_cuda_device(runtime::current_cuda_device()); });
  module.def("nvrtc_path", cuda::nvrtc_path);
  module.def("describe_cpu", [] {
    const llvm::Machine machine = llvm::Machine::host();
    return fmt::format("{} ({})", machine.cpu, machine.level());
  });
  module.def("cpu_thread_count", runtime::thread_count);
  module.def("cpu_product_tile",
             [](const Target& target, int64_t m, int64_t n, int64_t k, std::string_view dtype, bool transpose_b) {
               const cpu::ProductTile tile = cpu::choose_product_tile(
                   {.size = {m, n, k}, .operand = parse_dtype(dtype).value(), .transpose_b = transpose_b},
                   llvm::Machine::named(target.architecture));
               return std::vector{tile.rows, tile.columns, tile.depth};
             });
}

void bind_options(nb::module_& module) {
  nb::class_<Target>(module, "Target")
      .def(nb::new_([](std::string_view text) { return driver::parse_target(text); }))
      .def(nb::new_([](std::map<std::string, std::string> keys) { return driver::parse_target(std::move(keys)); }))
      .def_prop_ro("kind", &Target::kind_name)
      .def_prop_ro("runs_on_cuda", [](const Target& target) { return target.kind == Target::Kind::Cuda; })
      .def("require_runtime", &Target::require_runtime)
      .def("require_native_runtime", &Target::require_native_runtime)
      .def_ro("arch", &Target::architecture)
      .def_prop_ro(
          "multiprocessors", [](const Target& target) { return target.device.multiprocessors; },
          "As the compiler assumes. A target that is no GPU gives an H100's.")
      .def_prop_ro(
          "shared_bytes", [](const Target& target) { return target.device.shared_bytes; },
          "The most shared memory that one block may use. A target that is no GPU gives an H100's.")
      .def("__repr__", &Target::to_string);
  nb::class_<Settings>(module, "Settings")
      .def(nb::init<>())
      .def("set", &Settings::set)
      .def("edit_cuda_source", &edit_cuda_source, "editor"_a)
      .def_rw("cuda_flags", &Settings::cuda_flags)
      .def_rw("cuda_toolkits", &Settings::cuda_toolkits);
}

void bind_kernel(nb::module_& module) {
  using Self = const BoundKernel&;
  nb::class_<BoundKernel>(module, "Kernel")
      .def(nb::init<const Function&, const std::vector<int64_t>&, const std::vector<size_t>&, const Target&,
                    const Settings&, bool>(),
           "function"_a, "out_idx"_a, "pointers"_a, "target"_a, "settings"_a, "source_only"_a = false, WithoutGil())
      .def(
          "__call__",
          [](Self self, const nb::args& arguments) {
            return invoke(self.compiled, self.convention, items_of(arguments));
          },
          nb::sig("def __call__(self, *args: object) -> typing.Any"))
      .def_prop_ro("out_idx", [](Self self) { return self.convention.outputs; })
      .def_prop_ro("target", [](Self self) { return self.compiled.target(); })
      .def_prop_ro("kernel_source", [](Self self) { return self.compiled.best().source; })
      .def("_code",
           [](Self self) { return nb::bytes(self.compiled.best().code.data(), self.compiled.best().code.size()); })
      .def_prop_ro("host_source",
                   [](Self self) { return describe(self.compiled.signature(), self.compiled.best().plan); })
      .def_prop_ro("lowering_seconds", [](Self self) { return self.compiled.best().lowering_seconds; })
      .def_prop_ro("from_cache", [](Self self) { return self.compiled.best().from_cache; })
      .def_prop_ro("nvrtc_seconds", [](Self self) { return self.compiled.best().nvrtc_seconds; })
      .def(
          "explain", [](Self self) { return self.compiled.explain(); },
          "Each choice that the compiler made, and each fast path that it did not take, with the reason.")
      .def(
          "layout_picture", [](Self self, std::string_view name) { return self.compiled.layout_picture(name); },
          "name"_a, "A drawing of which thread holds each element of a fragment.", WithoutGil())
      .def("_export", export_kernel, WithoutGil())
      .def("_zeros", [](Self self, size_t parameter) { return zeros_for(self.compiled.signature(), parameter); })
      .def_prop_ro("_signature", [](Self self) -> const runtime::Signature& { return self.compiled.signature(); })
      .def("_parameters", [](Self self) { return describe_parameters(self.compiled.signature()); })
      .def("_dump_passes", dump_passes);
  module.def("parameters_of", [](const Function& function) {
    return describe_parameters(host::signature_of(function, runtime::Memory::Host));
  });
  module.def("output_positions", output_positions);
}

}  // namespace

BoundKernel::BoundKernel(const Function& function, const std::vector<int64_t>& out_idx,
                         const std::vector<size_t>& pointers, const Target& target, const Settings& settings,
                         bool source_only)
    : convention{output_positions(function, out_idx), pointers},
      compiled(function, target, with_python_hooks(settings),
               source_only ? driver::Goal::Source : driver::Goal::Executable) {}

}  // namespace tw::python

void bind_kernels(nb::module_& module) {
  tw::python::load_numpy();
  tw::python::bind_devices(module);
  tw::python::bind_options(module);
  tw::python::bind_kernel(module);
}
