#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "expressions.h"
#include "te/schedule/lower.h"

namespace nb = nanobind;
using namespace tw;      // NOLINT(google-build-using-namespace)
using namespace tw::te;  // NOLINT(google-build-using-namespace)

namespace {

void bind_stage(nb::module_& module) {
  nb::enum_<LoopMark>(module, "LoopMark")
      .value("PARALLEL", LoopMark::Parallel)
      .value("VECTORIZED", LoopMark::Vectorized)
      .value("UNROLLED", LoopMark::Unrolled);
  nb::class_<Stage>(module, "Stage")
      .def_prop_ro("identity", [](const Stage& stage) { return reinterpret_cast<uintptr_t>(&stage); })
      .def_prop_ro("op", [](const Stage& stage) { return stage.op; })
      .def_prop_ro("origin", [](const Stage& stage) { return stage.origin; })
      .def_prop_ro("leaves", [](const Stage& stage) { return stage.loops.leaves; })
      .def_ro("is_output", &Stage::is_output)
      .def("position", [](const Stage& stage, const Axis& axis,
                          const std::string& primitive) { return stage.position(axis, primitive); })
      .def("split",
           [](Stage& stage, const Axis& axis, const std::optional<Expr>& factor, const std::optional<Expr>& parts) {
             return stage.split(axis, factor.value_or(Expr()), parts.value_or(Expr()));
           })
      .def("tile", &Stage::tile)
      .def("fuse", &Stage::fuse)
      .def("reorder", &Stage::reorder)
      .def("bind", &Stage::bind)
      .def("mark", &Stage::mark)
      .def("compute_at", &Stage::compute_at)
      .def("compute_inline", &Stage::compute_inline)
      .def("compute_root", &Stage::compute_root)
      .def("set_scope", &Stage::set_scope)
      .def("set_store_predicate", &Stage::set_store_predicate);
}

}  // namespace

void bind_schedules(nb::module_& module) {
  bind_stage(module);
  nb::class_<Schedule>(module, "Schedule")
      .def(nb::init<const std::vector<Operation>&>())
      .def_prop_ro("identity", [](const Schedule& schedule) { return reinterpret_cast<uintptr_t>(&schedule); })
      .def_prop_ro("operations",
                   [](const Schedule& schedule) {
                     std::vector<Operation> ops;
                     for (const auto& stage : schedule.stages()) ops.push_back(stage->origin);
                     return ops;
                   })
      .def("stage", &Schedule::operator[], nb::rv_policy::reference_internal)
      .def("cache_read", &Schedule::cache_read)
      .def("cache_write", &Schedule::cache_write)
      .def("rfactor", &Schedule::rfactor)
      .def("default_arguments", &default_arguments);
  nb::class_<AxisRange>(module, "AxisRange")
      .def_ro("axis", &AxisRange::axis)
      .def_ro("min", &AxisRange::min)
      .def_ro("extent", &AxisRange::extent);
  module.def("infer_bounds", &infer_bounds);
  module.def("lower_schedule", &te::lower);
}
