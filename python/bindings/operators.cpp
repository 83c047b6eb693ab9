#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "expressions.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/products.h"
#include "ops/reductions.h"
#include "ops/windows.h"

namespace nb = nanobind;
using namespace tw;  // NOLINT(google-build-using-namespace)

namespace {

using Integers = std::vector<int64_t>;

void bind_attributes(nb::module_& module) {
  nb::class_<ops::Over>(module, "Over").def(nb::init<std::optional<Integers>, bool>());
  nb::class_<ops::Slice>(module, "Slice")
      .def(nb::init<int64_t, std::optional<int64_t>, std::optional<int64_t>, int64_t>());
  nb::enum_<ops::OutOfRange>(module, "OutOfRange")
      .value("CLIP", ops::OutOfRange::Clip)
      .value("WRAP", ops::OutOfRange::Wrap);
  nb::class_<ops::Product>(module, "Product")
      .def("__init__", [](ops::Product* self, bool transpose_a, bool transpose_b, std::optional<DType> dtype,
                          const std::optional<Expr>& alpha, const std::optional<Expr>& beta,
                          const std::optional<te::Tensor>& addend) {
        new (self) ops::Product{transpose_a, transpose_b, dtype, alpha.value_or(Expr()), beta.value_or(Expr()), addend};
      });
  nb::class_<ops::Window>(module, "Window").def(nb::init<Integers, Integers, Integers, std::string>());
  nb::class_<ops::Convolution>(module, "Convolution")
      .def(nb::init<ops::Window, int64_t, std::string, std::optional<DType>>());
  nb::class_<ops::Pool>(module, "Pool").def(nb::init<Integers, ops::Window, bool, bool>());
}

}  // namespace

void bind_operators(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("ops");
  bind_attributes(module);
  module.def("elementwise", &ops::elementwise);
  module.def("where", &ops::where);
  module.def("convert", &ops::convert);
  module.def("clip", &ops::clip);
  module.def("add_all", &ops::add_all);
  module.def("full", &ops::full);
  module.def("relu", &ops::relu);
  module.def("gelu", &ops::gelu);
  module.def("bias_add", &ops::bias_add);
  module.def("sum", &ops::sum);
  module.def("mean", &ops::mean);
  module.def("max", &ops::max);
  module.def("min", &ops::min);
  module.def("argmax", &ops::argmax);
  module.def("argmin", &ops::argmin);
  module.def("softmax", &ops::softmax);
  module.def("log_softmax", &ops::log_softmax);
  module.def("layer_norm", &ops::layer_norm);
  module.def("batch_norm", &ops::batch_norm);
  module.def("reshape", &ops::reshape);
  module.def("flatten", &ops::flatten);
  module.def("expand_dims", &ops::expand_dims);
  module.def("squeeze", &ops::squeeze);
  module.def("transpose", &ops::transpose);
  module.def("broadcast_to", &ops::broadcast_to);
  module.def("expand", &ops::expand);
  module.def("concatenate", &ops::concatenate);
  module.def("slice", &ops::slice);
  module.def("take", &ops::take);
  module.def("pad", &ops::pad);
  module.def("matmul", &ops::matmul);
  module.def("dense", &ops::dense);
  module.def("batch_matmul", &ops::batch_matmul);
  module.def("conv2d", &ops::conv2d);
  module.def("conv2d_transpose", &ops::conv2d_transpose);
  module.def("adaptive_max_pool2d", &ops::adaptive_max_pool2d);
  module.def("adaptive_avg_pool2d", &ops::adaptive_avg_pool2d);
  module.def("max_pool2d", &ops::max_pool2d);
  module.def("avg_pool2d", &ops::avg_pool2d);
  module.def("global_max_pool2d", &ops::global_max_pool2d);
  module.def("global_avg_pool2d", &ops::global_avg_pool2d);
}
