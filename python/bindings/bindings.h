#pragma once

#include <nanobind/nanobind.h>

/// The IR and its builder.
void bind_ir(nanobind::module_& module);
/// Compiling functions and calling kernels.
void bind_kernels(nanobind::module_& module);
/// The cache.
void bind_storage(nanobind::module_& module);
