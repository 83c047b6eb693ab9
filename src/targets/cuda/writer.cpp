#include "targets/cuda/writer.h"

#include "support/arithmetic.h"
#include "targets/cuda/expressions.h"
#include "targets/cuda/memory.h"

namespace tw::cuda {

Writer::Writer(Unit& unit, const Function& function, const Kernel& kernel)
    : Lines{.depth = 1},
      unit(unit),
      function(function),
      kernel(kernel),
      facts(function, kernel),
      span(kernel.span),
      packed(packed_locals(kernel.body)),
      warp(make_var("warp")) {
  facts.bind_range(warp, integer(0), integer(ceil_div(int64_t{kernel.threads}, gpu::kWarp)));
  Effects effects = effects_of(kernel.body);
  written = std::move(effects.writes);
  escaped = std::move(effects.escapes);
  tw::visit(kernel.body, [&](const Stmt& stmt) {
    const auto* copy = as<TensorCopy>(stmt);
    if (copy != nullptr && copy->shared && !copy->barrier)
      written.insert(root(kernel.launch.tensor_maps.at(copy->map).tensor));
  });
  for (const auto& [buffer, offset] : kernel.launch.placements) shared_offsets.emplace(root(buffer), offset);

  for (const Kernel& other : function.kernels) names.avoid_macros_in(other.imported_source);
  if (!effects.observable) return;
  visit_exprs(kernel.body, [&](const Expr& expr) {
    if (expr->op == Op::Extern) names.avoid_identifiers_in(expr->name);
  });
}

void Writer::guarded(const Expr& condition, const std::function<void()>& body) {
  if (is_true(condition)) {
    body();
    return;
  }
  line("if ({}) {{", print(*this, condition).text);
  ++depth;
  body();
  --depth;
  line("}}");
}

}  // namespace tw::cuda
