#include "transform/hoist_masks.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/uniformity.h"
#include "ir/walk.h"
#include "transform/expand_tiles.h"
#include "transform/simplify.h"

namespace tw {
namespace {

struct Mask {
  Expr condition;
  /// Its value where nothing is masked.
  bool usual = true;
};

/// A masked element becomes a constant, or gains one. Of two constants, zero is the one that leaves a sum alone.
std::optional<Mask> mask_of_choice(const Expr& choice) {
  const auto is_constant = [&](size_t side) { return choice->args[side]->op == Op::Const; };
  if (is_constant(1) && is_constant(2)) return Mask{choice->args[0], choice->args[2]->bits != 0};
  if (is_constant(1) || is_constant(2)) return Mask{choice->args[0], is_constant(2)};
  for (const size_t side : {1, 2}) {
    const Expr& masked = choice->args[side];
    if (masked->op == Op::Add && masked->args[0] == choice->args[3 - side] && masked->args[1]->op == Op::Const)
      return Mask{choice->args[0], side == 2};
  }
  return std::nullopt;
}

class MaskHoister {
 public:
  MaskHoister(const Parallel& loop, const Uniformity& uniformity) : loop_(loop), uniformity_(uniformity) {
    visit(loop.body, [&](const Stmt& stmt) {
      const auto* let = as<Let>(stmt);
      for (const Var& var : defined_vars(stmt)) {
        constexpr uint32_t kLargestCondition = 256;
        const Expr value = let != nullptr ? substitute(let->value, definitions_) : var;
        definitions_[var] = value->size > kLargestCondition ? var : value;
      }
    });
  }

  /// The body without the masks that it could test for the whole tile.
  Block unmasked_body() {
    const Block body = rewrite_exprs(loop_.body, [&](const Expr& expr) {
      const std::optional<Mask> mask = expr->op == Op::Select ? mask_of_choice(expr) : std::nullopt;
      return mask && assume(*mask) ? expr->args[mask->usual ? 1 : 2] : expr;
    });
    return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (const auto* write = as<Store>(stmt); write != nullptr && write->value == load(write->place)) return Block{};
      const auto* branch = as<If>(stmt);
      const bool only_masks = branch != nullptr && branch->otherwise.empty() && branch->then.size() == 1 &&
                              as<Store>(branch->then[0]) != nullptr &&
                              as<Store>(branch->then[0])->value->op == Op::Const;
      return only_masks && assume({branch->condition, false}) ? std::optional(Block{}) : std::nullopt;
    });
  }

  /// What `unmasked_body` assumed.
  Expr whole_tile_passes = boolean(true);

 private:
  bool assume(const Mask& mask) {
    const Expr condition = substitute(mask.condition, definitions_);
    const bool varies = uses_any(condition, loop_.vars);
    const Expr test = varies && !condition->reads_memory ? everywhere(condition, mask.usual) : Expr();
    if (test) whole_tile_passes = both(whole_tile_passes, test);
    return static_cast<bool>(test);
  }

  /// A test, the same in all threads, that passes only if `condition` equals `wanted` in every iteration; or null.
  [[nodiscard]] Expr everywhere(const Expr& condition, bool wanted) const {
    if (is_outside(condition)) return wanted ? condition : negation(condition);
    if (condition->op == Op::Not) return everywhere(condition->args[0], !wanted);
    if (condition->op == (wanted ? Op::And : Op::Or)) {
      const Expr first = everywhere(condition->args[0], wanted);
      const Expr second = everywhere(condition->args[1], wanted);
      return first && second ? both(first, second) : Expr();
    }
    if ((condition->op != Op::Lt && condition->op != Op::Le) || condition->args[0]->dtype != DType::I32) return {};
    const std::optional<std::pair<Expr, Expr>> lower = extremes(condition->args[wanted ? 0 : 1]);
    const std::optional<std::pair<Expr, Expr>> upper = extremes(condition->args[wanted ? 1 : 0]);
    if (!lower || !upper) return {};
    const bool is_strict = (condition->op == Op::Lt) == wanted;
    const Expr no_wrap = both(le(INT32_MIN, lower->first), le(upper->second, INT32_MAX));
    return both(no_wrap, binary(is_strict ? Op::Lt : Op::Le, lower->second, upper->first));
  }

  /// The least and greatest value over all iterations, in 64 bits.
  [[nodiscard]] std::optional<std::pair<Expr, Expr>> extremes(Expr value) const {
    int64_t down = 0;
    int64_t up = 0;
    for (size_t d = 0; d < loop_.vars.size(); ++d) {
      const std::optional<Affine> form = affine_in(value, loop_.vars[d]);
      const std::optional<int64_t> extent = as_int(loop_.extents[d]);
      if (!form || !extent) return std::nullopt;
      (form->coefficient < 0 ? down : up) += form->coefficient * (*extent - 1);
      value = form->base;
    }
    if (!is_outside(value)) return std::nullopt;
    return std::pair(cast(DType::I64, value) + down, cast(DType::I64, value) + up);
  }

  [[nodiscard]] bool is_outside(const Expr& expr) const {
    return uniformity_.is_uniform(expr) && !any_of(expr, [&](const Expr& part) { return definitions_.contains(part); });
  }

  const Parallel& loop_;
  const Uniformity& uniformity_;
  Substitution definitions_;
};

Kernel hoist(const Function& function, const Kernel& kernel, const std::function<bool(const Expr&)>& pays) {
  const Uniformity uniformity(kernel);
  Kernel result = kernel;
  result.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* loop = as<Parallel>(stmt);
    if (loop == nullptr) return std::nullopt;
    const BufferSet written = effects_of(stmt).writes;
    if (!std::ranges::all_of(written, [](const Buffer& buffer) { return buffer->scope == Scope::Fragment; }))
      return std::nullopt;
    MaskHoister hoister(*loop, uniformity);
    Parallel plain{{}, loop->extents, hoister.unmasked_body()};
    if (is_true(hoister.whole_tile_passes) || !pays(hoister.whole_tile_passes)) return std::nullopt;
    Substitution renamed;
    for (const Var& var : loop->vars) plain.vars.push_back(renamed[var] = make_var(var->name, var->dtype));
    plain.body = substitute(plain.body, renamed);
    return Block{make_stmt(If{hoister.whole_tile_passes, {make_stmt(plain, stmt->span)}, {stmt}}, stmt->span)};
  });
  return result.body == kernel.body ? kernel : recognize_copies(function, simplify(function, result));
}

}  // namespace

Kernel hoist_masks(const Function& function, const Kernel& kernel) {
  return hoist(function, kernel, [](const Expr&) { return true; });
}

Kernel hoist_edge_masks(const Function& function, const Kernel& kernel) {
  return hoist(function, kernel, [&](const Expr& test) { return uses_other_than(test, function.symbols); });
}

}  // namespace tw
