#include "frontend/annotations.h"

#include "frontend/buffers.h"
#include "frontend/scalars.h"
#include "ir/printer.h"
#include "transform/expand_tiles.h"

namespace tw::frontend {
namespace {

/// One more than the largest value of a physical index.
Expr physical_extent(Builder& builder, const Buffer& tensor, const std::vector<Var>& vars, const Expr& index) {
  Facts facts = builder.facts();
  Substitution last;
  bool dynamic = false;
  for (size_t axis = 0; axis < vars.size(); ++axis) {
    const Expr size = cast(vars[axis]->dtype, tensor->shape[axis]);
    facts.bind_range(vars[axis], integer(0, size->dtype), size);
    last.emplace(vars[axis], size - 1);
    dynamic = dynamic || (!as_int(size) && uses(index, vars[axis]));
  }
  const Interval range = facts.range(index);
  if (range.low < 0) {
    builder.fail("the layout of '{}' has the index `{}`, which may be negative", tensor->name, to_string(index));
  }
  // An index that grows with a dynamic size is largest at the last element.
  constexpr int64_t kUnbounded = 1 << 16;
  return dynamic && range.high >= kUnbounded ? substitute(index, last) + 1 : integer_literal(range.high + 1).expr;
}

void require_before_use(Builder& builder, std::string_view what, const Buffer& tensor) {
  if (builder.launch(what).subscripted.contains(tensor) || builder.scopes().size() > 1) {
    builder.fail("{} holds for the whole launch; put it at the start, before '{}' is used", what, tensor->name);
  }
}

}  // namespace

void annotate_safe_value(Builder& builder, const Buffer& tensor, const Value& value) {
  Launch& launch = builder.launch("T.annotate_safe_value");
  if (tensor->scope != Scope::Global) {
    builder.fail("T.annotate_safe_value is for global tensors, but '{}' is {}", tensor->name, kind_text(tensor));
  }
  require_before_use(builder, "T.annotate_safe_value", tensor);
  const Expr fallback = read_as(builder, tensor->dtype, value);
  launch.safe_values[tensor] = builder.snapshot("safe_value", fallback);
}

void annotate_layout(Builder& builder, const Buffer& buffer, const std::vector<Value>& shape,
                     const std::vector<Value>& vars, const std::vector<Value>& indices) {
  Launch& launch = builder.launch("T.annotate_layout");
  if (buffer->scope != Scope::Global) return;
  require_before_use(builder, "a layout on a global tensor", buffer);
  const std::vector<Expr> logical = read_indices(builder, shape, "a layout's shape");
  if (shape_text(logical) != shape_text(buffer->shape)) {
    builder.fail("the layout is for the shape {}, but '{}' has the shape {}", shape_text(logical), buffer->name,
                 shape_text(buffer->shape));
  }
  GlobalLayout layout;
  layout.vars = read_indices(builder, vars, "a layout's index");
  layout.indices = read_indices(builder, indices, "a layout's index");
  Sizes physical;
  for (const Expr& index : layout.indices) {
    if (index->reads_memory) builder.fail("the layout of '{}' cannot read a tensor", buffer->name);
    physical.push_back(pure_value(physical_extent(builder, buffer, layout.vars, index)));
  }
  layout.view = view(builder, buffer, buffer->name + "_laid_out", buffer->dtype, physical);
  launch.layouts[buffer] = std::move(layout);
}

Block apply_layout(const Function& function, const Block& body, const Buffer& tensor, const GlobalLayout& layout) {
  const Block by_element = rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    bool touches = false;
    for_each_region(stmt, [&](const Region& region) { touches = touches || region.buffer == tensor; });
    if (!touches) return std::nullopt;
    return expand_tile_operation(function, stmt, Facts());
  });
  return rewrite_exprs(by_element, [&](const Expr& expr) {
    if (expr->op != Op::Place || expr->buffer != tensor) return expr;
    const std::vector<Expr> logical = indices_of(expr);
    Substitution values;
    for (size_t axis = 0; axis < logical.size(); ++axis) {
      values.emplace(layout.vars[axis], cast(layout.vars[axis]->dtype, logical[axis]));
    }
    std::vector<Expr> physical;
    physical.reserve(layout.indices.size());
    for (const Expr& index : layout.indices) physical.push_back(substitute(index, values));
    return place(layout.view, physical, mask_of(expr));
  });
}

}  // namespace tw::frontend
