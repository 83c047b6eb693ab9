#include "targets/gpu/product_time.h"

#include "bindings.h"

using namespace nanobind::literals;

void bind_product_time(nanobind::module_& module) {
  module.def("cache_requests", &tw::gpu::cache_requests, "rows"_a, "run_bytes"_a, "pitch_bytes"_a);
  module.def("joining_cycles", &tw::gpu::joining_cycles, "parts"_a);
  module.def(
      "product_cycles",
      [](int processors, int64_t tiles, int64_t steps, int cluster, double product_bytes, double shared_bytes,
         double requests, double distinct_bytes, int64_t results, int64_t result_columns) {
        return tw::gpu::estimated_cycles(
            {tiles, steps, cluster, product_bytes, shared_bytes, requests, distinct_bytes, results, result_columns},
            processors);
      },
      "processors"_a, "tiles"_a, "steps"_a, "cluster"_a, "product_bytes"_a, "shared_bytes"_a, "requests"_a,
      "distinct_bytes"_a, "results"_a, "result_columns"_a);
}
