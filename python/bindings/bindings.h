#pragma once

#include <nanobind/nanobind.h>

/// The IR and its builder.
void bind_ir(nanobind::module_& module);
/// The builder's exchanges between threads, reducers and random numbers.
void bind_collectives(nanobind::module_& module);
/// Compiling functions and calling kernels.
void bind_kernels(nanobind::module_& module);
/// The model by which the kernel library chooses tiles.
void bind_product_time(nanobind::module_& module);
/// The compiler's limits that Python code must also keep to.
void bind_limits(nanobind::module_& module);
/// The cache.
void bind_storage(nanobind::module_& module);
/// What a kernel takes, for `tilewright.torch`.
void bind_signatures(nanobind::module_& module);
/// The calls of eager functions.
void bind_dispatcher(nanobind::module_& module);
/// The timer, the profiler's counts and checks, and the tuner.
void bind_tuning(nanobind::module_& module);
/// Tensor expressions.
void bind_tensors(nanobind::module_& module);
/// The operators behind `topi`.
void bind_operators(nanobind::module_& parent);
/// Their automatic schedule.
void bind_automatic(nanobind::module_& module);
/// Users' schedules.
void bind_schedules(nanobind::module_& module);
/// What tensor expressions are built into and run on: arrays, modules, their files, and the registry of functions.
void bind_modules(nanobind::module_& module);
/// Graphs, behind `relay`.
void bind_graphs(nanobind::module_& parent);
