#include "frontend/limits.h"

#include "bindings.h"
#include "driver/measure/timer.h"
#include "targets/cpu/product.h"

void bind_limits(nanobind::module_& module) {
  module.attr("MAX_NESTING") = tw::frontend::kMaxNesting;
  module.attr("MAX_TILE_ELEMENTS") = tw::frontend::kMaxTileElements;
  module.attr("MAX_LOCAL_ELEMENTS") = tw::frontend::kMaxLocalElements;
  module.attr("MOST_INNER_PRODUCT_ROWS") = tw::cpu::kMostInnerProductRows;
  module.attr("MAX_TIMED_RUNS") = tw::driver::Budget::kMaxRuns;
}
