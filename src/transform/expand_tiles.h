#pragma once

#include "analysis/facts.h"

namespace tw {

/// Floats narrower than F32 are summed in F32 and rounded once.
inline DType accumulator_type(DType dtype) { return is_float(dtype) && dtype != DType::F64 ? DType::F32 : dtype; }

/// The general lowering of a tile operation: parallel loops, with serial loops inside them, that are right for any
/// shape, type and scope. Masks are simplified under `facts`. A copy or fill is one loop over its squeezed extents (one
/// of extent 1 if there are none), or two with a fragment between them if its regions may overlap. With a local operand
/// all loops are serial. A scan with far fewer lines than there are `workers` to run iterations is cut into pieces.
[[nodiscard]] Block expand_tile_operation(const Function& function, const Stmt& stmt, const Facts& facts,
                                          int64_t workers = 1);

/// Turns the tile operations that are each thread's own into serial loops: those on local buffers, and copies and fills
/// of memory whose operands vary between threads, or which only some threads may reach. Every target needs this first.
[[nodiscard]] Kernel expand_thread_tiles(const Function& function, const Kernel& kernel);

/// Turns each parallel loop that only copies or fills a box into that tile operation.
[[nodiscard]] Kernel recognize_copies(const Function& function, const Kernel& kernel);

}  // namespace tw
