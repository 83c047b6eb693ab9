#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "frontend/annotations.h"
#include "frontend/asynchrony.h"
#include "frontend/atomics.h"
#include "frontend/buffers.h"
#include "frontend/control.h"
#include "frontend/debugging.h"
#include "frontend/npu/cores.h"
#include "frontend/npu/parameters.h"
#include "frontend/npu/tiles.h"
#include "frontend/npu/vector_ops.h"
#include "frontend/roles.h"
#include "frontend/scalars.h"
#include "frontend/tile_math.h"
#include "frontend/transfers.h"
#include "ir/printer.h"

// The builder, as tilewright.language drives it. Python holds a buffer as the selection of all of it.

namespace nb = nanobind;
using namespace tw;            // NOLINT(google-build-using-namespace)
using namespace tw::frontend;  // NOLINT(google-build-using-namespace)

namespace {

struct Line {
  Span span;
};

/// An index, or the two ends of a slice.
using PythonSubscript = std::variant<Value, std::pair<std::optional<Value>, std::optional<Value>>>;
using OptionalSizes = std::optional<Sizes>;

nb::object python_number(const Value& value) {
  if (value.expr->op != Op::Const) return nb::none();
  const Scalar scalar{.dtype = value.expr->dtype, .bits = value.expr->bits};
  if (scalar.dtype == DType::Bool) return nb::bool_(scalar.bits != 0);
  if (is_float(scalar.dtype)) return nb::float_(scalar.as_float());
  return scalar.dtype == DType::U64 ? nb::int_(scalar.bits) : nb::int_(scalar.as_int());
}

void bind_enums(nb::module_& module) {
  nb::enum_<DType> dtype(module, "DType");
  for (int code = 0; code <= static_cast<int>(DType::F64); ++code) {
    dtype.value(std::string(name_of(static_cast<DType>(code))).c_str(), static_cast<DType>(code));
  }
  module.def("bits", [](DType type) { return bits(type); });
  nb::enum_<Scope>(module, "Scope")
      .value("GLOBAL", Scope::Global)
      .value("SHARED", Scope::Shared)
      .value("FRAGMENT", Scope::Fragment)
      .value("LOCAL", Scope::Local);
  nb::enum_<Bank>(module, "Bank")
      .value("ANY", Bank::Any)
      .value("UB", Bank::Unified)
      .value("L1", Bank::L1)
      .value("L0A", Bank::L0A)
      .value("L0B", Bank::L0B)
      .value("L0C", Bank::L0C);
  nb::enum_<LoopKind>(module, "LoopKind")
      .value("SERIAL", LoopKind::Serial)
      .value("UNROLLED", LoopKind::Unrolled)
      .value("VECTORIZED", LoopKind::Vectorized)
      .value("PIPELINED", LoopKind::Pipelined);
  nb::enum_<Op>(module, "Join")
      .value("ADD", Op::Add)
      .value("MIN", Op::Min)
      .value("MAX", Op::Max)
      .value("AND", Op::BitAnd)
      .value("OR", Op::BitOr)
      .value("XOR", Op::BitXor);
  nb::enum_<MemoryOrder>(module, "MemoryOrder")
      .value("relaxed", MemoryOrder::Relaxed)
      .value("acquire", MemoryOrder::Acquire)
      .value("consume", MemoryOrder::Acquire)
      .value("release", MemoryOrder::Release)
      .value("acq_rel", MemoryOrder::AcquireRelease)
      .value("seq_cst", MemoryOrder::Sequential);
}

void bind_handles(nb::module_& module) {
  nb::class_<Line>(module, "Line")
      .def("__init__",
           [](Line* self, std::string file, int line, std::string text) {
             new (self) Line{std::make_shared<SourceLine>(SourceLine{std::move(file), line, std::move(text)})};
           })
      .def("__str__", [](const Line& line) { return fmt::format("{}:{}", line.span->file, line.span->line); });
  nb::class_<Function>(module, "Function")
      .def_ro("name", &Function::name)
      .def_rw("is_npu", &Function::is_npu)
      .def("__str__", [](const Function& function) { return to_string(function); });
  nb::class_<Combiner>(module, "Combiner").def(nb::init<Op, bool, bool>());
  nb::class_<Value>(module, "Value")
      .def_static("of_bool", [](bool truth) { return pure_value(boolean(truth)); })
      .def_static("of_int", &integer_literal)
      .def_static("of_uint64",
                  [](uint64_t number) { return pure_value(constant({.dtype = DType::U64, .bits = number})); })
      .def_static("of_float", &float_literal)
      .def_prop_ro("dtype", [](const Value& value) { return value.expr->dtype; })
      .def_prop_ro("number", &python_number)
      .def_prop_ro("identity", [](const Value& value) { return reinterpret_cast<uintptr_t>(value.expr.get()); })
      .def("__str__", [](const Value& value) { return to_string(value.expr); });
  nb::class_<Selection>(module, "Selection")
      .def_prop_ro("name", [](const Selection& selection) { return selection.buffer->name; })
      .def_prop_ro("dtype", [](const Selection& selection) { return selection.buffer->dtype; })
      .def_prop_ro("scope", [](const Selection& selection) { return selection.buffer->scope; })
      .def_prop_ro("strides", [](const Selection& selection) { return pure_values(selection.buffer->strides); })
      .def_prop_ro("is_point", [](const Selection& selection) { return selection.form == Selection::Form::Point; })
      .def_ro("extents", &Selection::extents);
}

void bind_declarations(nb::class_<Builder>& builder) {
  builder.def("declare_scalar", &declare_scalar)
      .def("declare_symbol", &declare_symbol)
      .def("declare_tensor",
           [](Builder& self, const std::string& name, DType dtype, const Sizes& shape, const OptionalSizes& strides) {
             return select_whole(declare_tensor(self, name, dtype, shape, strides));
           })
      .def("allocate", [](Builder& self, const std::string& name, DType dtype, const Sizes& shape, Scope scope,
                          Bank bank) { return select_whole(allocate(self, name, dtype, shape, scope, bank)); })
      .def("view", [](Builder& self, const Selection& base, const std::string& name, DType dtype,
                      const OptionalSizes& shape) { return select_whole(view(self, base.buffer, name, dtype, shape)); })
      .def("tensor_at",
           [](Builder& self, const Value& address, const std::string& name, DType dtype, const Sizes& shape,
              const OptionalSizes& strides) {
             return select_whole(tensor_at(self, address, name, dtype, shape, strides));
           })
      .def("in_scope", [](const Builder& self, const Selection& selection) { return self.in_scope(selection.buffer); })
      .def("import_source", &Builder::import_source)
      .def("annotate_safe_value", [](Builder& self, const Selection& tensor,
                                     const Value& value) { annotate_safe_value(self, tensor.buffer, value); })
      .def("annotate_layout", [](Builder& self, const Selection& tensor, const Values& shape, const Values& vars,
                                 const Values& indices) { annotate_layout(self, tensor.buffer, shape, vars, indices); })
      .def("finish", [](Builder& self, const std::vector<std::variant<Selection, Value>>& handles) {
        std::vector<Parameter> parameters;
        for (const auto& handle : handles) {
          const auto* tensor = std::get_if<Selection>(&handle);
          parameters.push_back(tensor != nullptr ? Parameter(tensor->buffer) : Parameter(std::get<Value>(handle).expr));
        }
        return self.finish(std::move(parameters));
      });
}

void bind_scalars(nb::class_<Builder>& builder) {
  builder.def("apply", &frontend::apply)
      .def("convert", &frontend::convert)
      .def("reinterpret", &reinterpret_bits)
      .def("choose", &choose)
      .def("infinity", &infinity)
      .def("extern_call", &extern_call)
      .def("snapshot", [](Builder& self, const std::string& name,
                          const Value& value) { return self.value(self.snapshot(name, self.read(value))); })
      .def("subscript",
           [](Builder& self, const Selection& whole, const std::vector<PythonSubscript>& items) {
             std::vector<Subscript> subscripts;
             for (const PythonSubscript& item : items) {
               const auto* ends = std::get_if<1>(&item);
               subscripts.push_back(ends != nullptr ? Subscript{true, ends->first, ends->second}
                                                    : Subscript{false, std::get<0>(item), {}});
             }
             return subscript(self, whole.buffer, subscripts);
           })
      .def("load", &load_element)
      .def("store", &store_element)
      .def("address_of", &address_of);
}

void bind_control(nb::class_<Builder>& builder) {
  builder.def_prop_ro("in_launch", &Builder::in_launch)
      .def("require_launch", [](Builder& self, const std::string& what) { self.launch(what); })
      .def("enter_conditional_operand", &Builder::enter_conditional_operand)
      .def("leave_conditional_operand", &Builder::leave_conditional_operand)
      .def("require_unconditional",
           [](const Builder& self, const std::string& what) { self.require_unconditional(what); })
      .def("begin_launch", [](Builder& self, const Values& grid, const Values& threads,
                              const Names& names) { return begin_launch(self, grid, threads, names); })
      .def("end_launch", &end_launch)
      .def("thread_axis", &thread_axis)
      .def("block_axis", &block_axis)
      .def("begin_if", &begin_if)
      .def("begin_else", &begin_else)
      .def("begin_for", &begin_for)
      .def("begin_parallel", &begin_parallel)
      .def("begin_persistent", &begin_persistent)
      .def("begin_while", &begin_while)
      .def("continue_while", &continue_while)
      .def("end_scope", &end_scope)
      .def("jump", &jump)
      .def("sync_threads", &sync_threads)
      .def("sync_grid", &sync_grid)
      .def("check", &check)
      .def("print_values", &print_values)
      .def("discard", &discard);
}

void bind_roles(nb::class_<Builder>& builder) {
  builder.def("begin_role", &begin_role)
      .def("budget_registers", &budget_registers)
      .def("allocate_mbarriers",
           [](Builder& self, const std::string& name, const Values& counts) {
             return select_whole(allocate_mbarriers(self, name, counts));
           })
      .def("arrive_at_mbarrier", &arrive_at_mbarrier)
      .def("wait_for_mbarrier", &wait_for_mbarrier);
}

void bind_asynchrony(nb::class_<Builder>& builder) {
  builder.def("form_clusters", &form_clusters)
      .def("arrive_in_block", &arrive_in_block)
      .def("tma_copy", &tma_copy)
      .def("wait_for_tma_stores", &wait_for_tma_stores)
      .def("async_copy", &async_copy)
      .def("cp_async", &cp_async)
      .def("commit_copies", &commit_copies)
      .def("wait_for_copies", &wait_for_copies)
      .def("arrive_after_copies", &arrive_after_copies)
      .def("wait_for_products", &wait_for_products)
      .def("fence_proxy", &fence_proxy);
}

void bind_npu(nb::module_& module, nb::class_<Builder>& builder) {
  builder.def("begin_npu_launch", &begin_npu_launch)
      .def("begin_on_core", &begin_on_core)
      .def("check_flag", &check_flag)
      .def("check_pipe_barrier", &check_pipe_barrier)
      .def("check_address", &check_address)
      .def("set_cross_flag", &set_cross_flag)
      .def("wait_cross_flag", &wait_cross_flag)
      .def("copy",
           [](Builder& self, const Selection& from, const Selection& to, bool is_npu, bool transposed, bool relu,
              const std::optional<Value>& padding) {
             const CopyOptions options{relu, padding};
             if (transposed) {
               copy_transposed(self, from, to, options);
             } else if (is_npu) {
               copy_reshaping(self, from, to, options);
             } else {
               frontend::copy(self, from, to, options);
             }
           })
      .def("reduce_part", &reduce_part)
      .def("cube_product", &cube_product)
      .def("tile_map", &tile_map)
      .def("tile_cast", &tile_cast)
      .def("tile_gather", &tile_gather)
      .def("tile_broadcast", &tile_broadcast)
      .def("tile_indices", &tile_indices)
      .def("tile_compare", &tile_compare)
      .def("tile_select", &tile_select);
  module.def("with_workspaces", &with_workspaces);
  module.def("with_open_sizes", &with_open_sizes);
}

void bind_tile_operations(nb::class_<Builder>& builder) {
  builder.def("fill", &frontend::fill)
      .def("transpose", [](Builder& self, const Selection& from, const Selection& to) { transpose(self, from, to); })
      .def("im2col", [](Builder& self, const Selection& image, const Selection& tile,
                        const Values& options) { im2col(self, image.buffer, tile, options); })
      .def("atomic_value", &atomic_value)
      .def("atomic_region", &atomic_region)
      .def("atomic_add_consecutive", &atomic_add_consecutive)
      .def("print_region", &print_region)
      .def("gemm", &gemm)
      .def("sparse_gemm", &sparse_gemm)
      .def("dp4a", &dp4a)
      .def("reduce", &frontend::reduce)
      .def("scan", &scan);
}

}  // namespace

void bind_ir(nb::module_& module) {
  bind_enums(module);
  bind_handles(module);
  nb::class_<Builder> builder(module, "Builder");
  builder.def("__init__", [](Builder* self, std::string name) { new (self) Builder(std::move(name), nullptr); })
      .def("__init__",
           [](Builder* self, std::string name, const Line& line) { new (self) Builder(std::move(name), line.span); })
      .def("at", [](Builder& self, const Line& line) { self.at(line.span); })
      .def("fail", [](const Builder& self, const std::string& message) { self.fail("{}", message); });
  bind_declarations(builder);
  bind_scalars(builder);
  bind_control(builder);
  bind_roles(builder);
  bind_asynchrony(builder);
  bind_tile_operations(builder);
  bind_npu(module, builder);
}
