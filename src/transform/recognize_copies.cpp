#include <algorithm>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "ir/walk.h"
#include "transform/expand_tiles.h"

namespace tw {
namespace {

/// No copy needs a larger snapshot, and inlining a long chain of them would cost the cube of its length.
constexpr uint32_t kMaxSnapshotInCopy = 512;

/// The box that a place covers as a loop runs.
struct Sweep {
  Region region;
  /// The loop's variables, in the order of the dimensions that they move along.
  std::vector<Var> order;
};

bool uses_any(const Expr& expr, const std::vector<Var>& vars) {
  return std::ranges::any_of(vars, [&](const Var& var) { return uses(expr, var); });
}

/// Nothing unless each variable steps by one along a dimension of its own, and the mask asks for no more than the
/// bounds.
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

/// The body as a single store, with its snapshots inlined.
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

/// What `value` converts, if converting that directly gives the same.
Expr before_conversion(Expr value) {
  if (value->op == Op::Cast) value = Expr(value->args[0]);
  const bool widens = value->op == Op::Cast && (value->dtype == DType::F32 || value->dtype == DType::F64) &&
                      is_float(value->args[0]->dtype) && bits(value->args[0]->dtype) < bits(value->dtype);
  return widens ? value->args[0] : value;
}

std::optional<StmtKind> as_tile_operation(const Function& function, const Stmt& stmt, const Facts& facts) {
  const Parallel& loop = *as<Parallel>(stmt);
  if (!std::ranges::all_of(loop.extents, [](const Expr& extent) { return as_int(extent).value_or(0) > 0; })) {
    return std::nullopt;
  }
  const Facts inside = facts.inside(stmt, loop.body);
  const std::optional<Store> store = only_store(loop.body, inside);
  if (!store || may_alias(function, store->place->buffer, effects_of(stmt).reads)) return std::nullopt;
  const std::optional<Sweep> destination = sweep_of(store->place, loop, inside);
  if (!destination) return std::nullopt;
  if (!uses_any(store->value, loop.vars)) return Fill{destination->region, store->value};

  const Expr element = before_conversion(store->value);
  if (element->op != Op::Load || uses_any(element->args[1], loop.vars)) return std::nullopt;
  const std::optional<Sweep> source = sweep_of(element->args[0], loop, inside);
  if (!source || source->order != destination->order) return std::nullopt;
  return Copy{source->region, destination->region, element->args[1]};
}

}  // namespace

Kernel recognize_copies(const Function& function, const Kernel& kernel) {
  Kernel result = kernel;
  result.body = rewrite_with_facts(kernel.body, Facts(function, kernel),
                                   [&](const Stmt& stmt, const Facts& facts) -> std::optional<Block> {
                                     if (as<Parallel>(stmt) == nullptr) return std::nullopt;
                                     std::optional<StmtKind> operation = as_tile_operation(function, stmt, facts);
                                     return Block{operation ? make_stmt(std::move(*operation), stmt->span) : stmt};
                                   });
  return result;
}

}  // namespace tw
