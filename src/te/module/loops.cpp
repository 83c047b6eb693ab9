#include "te/module/loops.h"

#include <algorithm>
#include <utility>

#include "frontend/limits.h"
#include "ir/walk.h"
#include "support/error.h"

namespace tw::te {
namespace {

/// What a block would hold once its marked loops were written out.
struct Size {
  int64_t statements = 0;
  int64_t depth = 0;
  bool has_loop = false;
};

/// Lowering tells parallel loops apart by their variables, so each copy needs its own.
Block with_new_points(const Block& block) {
  return rewrite(block, [](const Stmt& stmt) -> std::optional<Block> {
    if (as<Parallel>(stmt) == nullptr) return std::nullopt;
    Parallel loop = *as<Parallel>(stmt);
    Substitution renamed;
    for (Var& var : loop.vars) {
      const Var old = std::exchange(var, make_var(var->name, var->dtype));
      renamed[old] = var;
    }
    loop.body = substitute(loop.body, renamed);
    return Block{make_stmt(std::move(loop), stmt->span)};
  });
}

class Unroller {
 public:
  explicit Unroller(const UnrollLimits& limits) : limits_(limits) {}

  Block unroll(const Block& block, Size& size) const {
    Block result;
    for (const Stmt& stmt : block) {
      Size inner;
      const Stmt rebuilt = map_blocks(stmt, [&](const Block& body) { return unroll(body, inner); });
      inner.statements = std::max<int64_t>(inner.statements, 1);
      const Block steps = as<For>(rebuilt) != nullptr ? unroll_loop(rebuilt, inner) : Block{rebuilt};
      result.insert(result.end(), steps.begin(), steps.end());
      size = {size.statements + inner.statements, std::max(size.depth, inner.depth), size.has_loop || inner.has_loop};
    }
    return result;
  }

 private:
  /// `size` comes as that of the body, and leaves as that of the loop.
  Block unroll_loop(const Stmt& stmt, Size& size) const {
    For loop = *as<For>(stmt);
    if (loop.kind == LoopKind::Vectorized) return {stmt};
    const int64_t steps = as_int(loop.begin) && as_int(loop.end) ? *as_int(loop.end) - *as_int(loop.begin) : -1;
    const bool is_chosen = loop.kind == LoopKind::Serial && !size.has_loop && size.depth <= limits_.depth &&
                           (steps <= limits_.statements / size.statements || steps <= limits_.extent);
    if (steps <= 0 || (loop.kind != LoopKind::Unrolled && !is_chosen)) {
      size.has_loop = true;
      return {stmt};
    }
    if (steps > frontend::kMaxUnrolledStatements / size.statements) {
      refuse(stmt->span, "unrolling '{}' makes more than {} statements, which is the limit; unroll less",
             loop.var->name, frontend::kMaxUnrolledStatements);
    }
    size.statements *= steps;
    ++size.depth;
    loop.kind = LoopKind::Unrolled;
    if (!limits_.expand || !can_repeat(loop.body)) return {make_stmt(loop, stmt->span)};
    Block result;
    for (int64_t at = *as_int(loop.begin); at < *as_int(loop.end); ++at) {
      const Block step = with_new_points(substitute(loop.body, {{loop.var, integer(at, loop.var->dtype)}}));
      result.insert(result.end(), step.begin(), step.end());
    }
    return result;
  }

  static bool can_repeat(const Block& body) {
    const auto defines_nothing = [](const Stmt& stmt) {
      return as<Store>(stmt) || as<If>(stmt) || as<For>(stmt) || as<Parallel>(stmt);
    };
    return std::ranges::all_of(body, defines_nothing) &&
           !any_of(body, [](const Stmt& stmt) { return as<Break>(stmt) || as<Continue>(stmt); });
  }

  UnrollLimits limits_;
};

}  // namespace

Function unroll_loops(Function function, const UnrollLimits& limits) {
  for (Kernel& kernel : function.kernels) {
    Size size;
    kernel.body = Unroller(limits).unroll(kernel.body, size);
  }
  return function;
}

Function serialize_vector_loops(Function function) {
  for (Kernel& kernel : function.kernels) {
    kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (const auto* lanes = as<Parallel>(stmt); lanes != nullptr && kernel.threads == 1 && lanes->vars.size() == 1) {
        const Var& lane = lanes->vars[0];
        return Block{make_stmt(For{lane, integer(0, lane->dtype), lanes->extents[0], lanes->body}, stmt->span)};
      }
      const For* loop = as<For>(stmt);
      if (loop == nullptr || loop->kind != LoopKind::Vectorized) return std::nullopt;
      return Block{make_stmt(For{loop->var, loop->begin, loop->end, loop->body}, stmt->span)};
    });
  }
  return function;
}

}  // namespace tw::te
