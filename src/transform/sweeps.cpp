#include "transform/sweeps.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "ir/walk.h"

namespace tw {
namespace {

/// No copy needs a larger snapshot, and inlining a long chain of them would cost the cube of its length.
constexpr uint32_t kMaxSnapshotInCopy = 512;

}  // namespace

std::optional<Sweep> sweep_of(const Expr& element, const Parallel& loop, const Facts& inside) {
  const Buffer& buffer = element->buffer;
  if (buffer->scope == Scope::Local) return std::nullopt;
  const std::vector<Expr> indices = indices_of(element);
  Sweep sweep{{buffer, indices, std::vector<int64_t>(indices.size(), 1), std::vector<Expr>(indices.size())}, {}};
  for (size_t d = 0; d < indices.size(); ++d) {
    for (size_t v = 0; v < loop.vars.size(); ++v) {
      const Var& var = loop.vars[v];
      if (!uses(indices[d], var)) continue;
      const std::optional<Affine> affine = affine_in(indices[d], var);
      const bool repeats = std::ranges::find(sweep.order, var) != sweep.order.end();
      if (!affine || affine->coefficient != 1 || repeats || uses_any(affine->base, loop.vars)) return std::nullopt;
      sweep.region.corner[d] = affine->base;
      sweep.region.extents[d] = as_int(loop.extents[v]).value_or(0);
      sweep.order.push_back(var);
    }
  }
  const auto moving = std::ranges::count_if(loop.extents, [](const Expr& extent) { return !is_int(extent, 1); });
  if (std::ssize(sweep.order) != moving) return std::nullopt;

  // A bound that the mask leaves out is one that the program promises to keep.
  const std::vector<Expr> bounds = conjuncts(inside.simplify(in_bounds(buffer, indices)));
  for (const Expr& term : conjuncts(mask_of(element))) {
    if (std::ranges::find(bounds, term) == bounds.end()) return std::nullopt;
  }
  return sweep;
}

std::optional<Store> only_store(const Block& body, const Facts& inside) {
  if (body.empty() || as<Store>(body.back()) == nullptr || effects_of(body).observable) return std::nullopt;
  Substitution values;
  for (size_t i = 0; i + 1 < body.size(); ++i) {
    const auto* let = as<Let>(body[i]);
    if (let == nullptr) return std::nullopt;
    const Expr value = substitute(let->value, values);
    if (value->size > kMaxSnapshotInCopy) return std::nullopt;
    values[let->var] = value;
  }
  const Store& store = *as<Store>(body.back());
  return Store{inside.simplify(substitute(store.place, values)), inside.simplify(substitute(store.value, values))};
}

Expr peel_padding(Expr& value) {
  Expr condition = boolean(true);
  while (value->op == Op::Select && (is_zero(value->args[1]) || is_zero(value->args[2]))) {
    const bool shows_if_true = is_zero(value->args[2]);
    condition = both(condition, shows_if_true ? value->args[0] : negation(value->args[0]));
    value = Expr(value->args[shows_if_true ? 1 : 2]);
  }
  return condition;
}

std::optional<PaddedRead> as_padded_read(const Expr& factor) {
  Expr value = factor;
  const Expr condition = peel_padding(value);
  if (value->op != Op::Load || !is_zero(value->args[1])) return std::nullopt;
  const Expr& element = value->args[0];
  return PaddedRead{place(element->buffer, indices_of(element)), both(condition, mask_of(element))};
}

Expr before_conversion(Expr value) {
  if (value->op == Op::Cast) value = Expr(value->args[0]);
  const bool widens = value->op == Op::Cast && (value->dtype == DType::F32 || value->dtype == DType::F64) &&
                      is_float(value->args[0]->dtype) && bits(value->args[0]->dtype) < bits(value->dtype);
  return widens ? value->args[0] : value;
}

}  // namespace tw
