#pragma once

// Ascend C's basic API for Atlas A2 and A3, on the host. These headers check types and describe each call to the
// library, which checks the rest and carries it out. They are C++17, as kernels are.

#include "ascend_host/copies.h"
#include "ascend_host/cores.h"
#include "ascend_host/cube.h"
#include "ascend_host/reductions.h"
#include "ascend_host/vector.h"

#ifndef ASCENDC_CPU_DEBUG
#define ASCENDC_CPU_DEBUG 1
#endif

#define __global__
#define __aicore__
#define __gm__
#define GM_ADDR uint8_t*  // NOLINT(bugprone-macro-parentheses)

#define ASCEND_IS_AIC (::ascend_host::identity().is_cube)
#define ASCEND_IS_AIV (!::ascend_host::identity().is_cube)

// A launch first calls the kernel only to learn its type.
#define KERNEL_TASK_TYPE_DEFAULT(type) \
  if (::ascend_host::announce(type)) return

#define ICPU_RUN_KF(kernel, blocks, ...) ::ascend_host::launch(#kernel, blocks, [&] { kernel(__VA_ARGS__); })
