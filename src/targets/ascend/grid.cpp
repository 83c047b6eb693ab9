#include "targets/ascend/grid.h"

#include <algorithm>

#include "analysis/facts.h"

namespace tw::ascend {

Expr count_blocks(const Kernel& kernel, const Function& function, int64_t resident) {
  const Facts on_host(function, Kernel{});
  double most = 1;
  for (const Expr& extent : kernel.grid) most *= static_cast<double>(std::max<int64_t>(on_host.range(extent).high, 0));
  const DType dtype = most + static_cast<double>(resident) < INT32_MAX ? DType::I32 : DType::I64;
  Expr count = integer(1, dtype);
  for (const Expr& extent : kernel.grid) count = count * cast(dtype, maximum(extent, 0));
  return on_host.simplify(count);
}

int64_t most_blocks(const Kernel& kernel, const Function& function) {
  return Facts(function, Kernel{}).range(count_blocks(kernel, function, 0)).high;
}

}  // namespace tw::ascend
