#include "targets/gpu/passes.h"
namespace tw::gpu {
void widen_tiles(Lowering& /*lowering*/) {}
}  // namespace tw::gpu
