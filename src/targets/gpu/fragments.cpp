#include "targets/gpu/fragments.h"

#include <algorithm>
#include <numeric>

#include "analysis/linear.h"
#include "ir/walk.h"
#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/interleaved.h"
#include "targets/gpu/residue.h"

namespace tw::gpu {
namespace {

void collect(const Stmt& stmt, std::vector<FragmentAccess>& accesses) {
  const auto add = [&](const Expr& place, bool writes) {
    const bool known = std::any_of(accesses.begin(), accesses.end(), [&](const FragmentAccess& access) {
      return access.place == place && access.writes == writes;
    });
    if (place->buffer->scope == Scope::Fragment && !known) accesses.push_back({place, writes});
  };
  if (const auto* store = as<Store>(stmt)) add(store->place, true);
  for_each_expr(stmt, [&](const Expr& whole) {
    visit(whole, [&](const Expr& expr) {
      if (expr->op == Op::Load) add(expr->args[0], false);
    });
  });
}

/// Reads each index of a place as a sum of slices `(var / a) % b` of the loop's variables, and of terms that are the
/// same in every iteration.
class Pattern {
 public:
  static std::optional<std::vector<Move>> of(const Parallel& loop, const Expr& place) {
    Pattern pattern(loop);
    const std::vector<Expr> indices = indices_of(place);
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (!pattern.add(indices[axis], static_cast<int>(axis), 1)) return std::nullopt;
    }
    return pattern.moves_;
  }

 private:
  explicit Pattern(const Parallel& loop) : loop_(loop), varying_(loop.vars.begin(), loop.vars.end()) {
    visit(loop.body, [&](const Stmt& stmt) {
      if (as<For>(stmt) != nullptr) return;
      for (const Var& var : defined_vars(stmt)) varying_.insert(var);
    });
  }

  bool add(const Expr& term, int axis, int64_t scale) {
    if (term->reads_memory) return false;
    if (!any_of(term, [&](const Expr& expr) { return varying_.contains(expr); })) return true;
    if (term->op == Op::Add || term->op == Op::Sub) {
      return add(term->args[0], axis, scale) && add(term->args[1], axis, term->op == Op::Add ? scale : -scale);
    }
    if (term->op == Op::Mul && as_int(term->args[1])) return add(term->args[0], axis, scale * *as_int(term->args[1]));
    std::optional<Move> move = slice(term);
    if (!move || scale <= 0) return false;
    moves_.push_back({move->from_axis, move->from_stride, move->extent, axis, scale});
    return true;
  }

  [[nodiscard]] std::optional<Move> slice(const Expr& term) const {
    const auto var = std::find(loop_.vars.begin(), loop_.vars.end(), term);
    if (var != loop_.vars.end()) return Move{static_cast<int>(var - loop_.vars.begin())};
    if (term->op != Op::FloorDiv && term->op != Op::FloorMod) return std::nullopt;
    const int64_t by = as_int(term->args[1]).value_or(0);
    std::optional<Move> move = slice(term->args[0]);
    if (!move || by <= 0 || move->extent % by != 0) return std::nullopt;
    if (term->op == Op::FloorMod) return Move{move->from_axis, move->from_stride, by};
    return Move{move->from_axis, move->from_stride * by, move->extent / by};
  }

  const Parallel& loop_;
  VarSet varying_;
  std::vector<Move> moves_;
};

std::optional<Layout> as_seen_by(const Parallel& loop, const Layout& loop_layout, const Expr& place) {
  const std::optional<std::vector<Move>> moves = Pattern::of(loop, place);
  return moves ? moved(loop_layout, *moves, tile_shape(place->buffer)) : std::nullopt;
}

/// The element that thread 0 reaches in register `reg`, which is what every thread adds to its own first element.
std::vector<Expr> offset_of(const Parallel& loop, const Layout& loop_layout, const Expr& reg, const Expr& place) {
  const Substitution at = bind_vars(loop.vars, element_at(loop_layout, integer(0), reg));
  std::vector<Expr> indices = indices_of(place);
  for (Expr& index : indices) index = substitute(index, at);
  return indices;
}

}  // namespace

std::vector<FragmentAccess> fragment_accesses(const Block& block) {
  std::vector<FragmentAccess> accesses;
  visit(block, [&](const Stmt& stmt) { collect(stmt, accesses); });
  return accesses;
}

Block without_parallel_loops(const Block& block) {
  return rewrite(
      block, [](const Stmt& stmt) { return as<Parallel>(stmt) != nullptr ? std::optional(Block{}) : std::nullopt; });
}

std::vector<FragmentAccess> accesses_outside_loops(const Block& block) {
  return fragment_accesses(without_parallel_loops(block));
}

bool overwrites(const Parallel& loop, const Buffer& tile) {
  if (tile->scope == Scope::Global) return false;
  const Region whole = Region::whole(tile);
  Shape shape;
  std::vector<Expr> vars;
  for (size_t d = 0; d < loop.vars.size(); ++d) {
    if (is_int(loop.extents[d], 1)) continue;
    shape.push_back(as_int(loop.extents[d]).value_or(0));
    vars.push_back(loop.vars[d]);
  }
  if (shape != whole.squeezed() || effects_of(loop.body).reads.contains(tile)) return false;
  const Expr own = place(tile, indices_of(whole.at_squeezed(vars)));
  const std::function<bool(const Block&)> stores = [&](const Block& block) {
    return std::any_of(block.begin(), block.end(), [&](const Stmt& stmt) {
      if (const auto* branch = as<If>(stmt)) return stores(branch->then) && stores(branch->otherwise);
      const auto* store = as<Store>(stmt);
      return store != nullptr && store->place == own;
    });
  };
  return stores(loop.body);
}

std::optional<Layout> fragment_layout_for(const Parallel& loop, const Layout& loop_layout, const Expr& place) {
  const std::optional<Layout> layout = as_seen_by(loop, loop_layout, place);
  return layout ? completed(*layout) : std::nullopt;
}

std::optional<Layout> loop_layout_for(const Parallel& loop, const Layout& fragment_layout, const Expr& place) {
  const std::optional<Shape> shape = constant_shape(loop);
  const std::optional<std::vector<Move>> moves = Pattern::of(loop, place);
  if (!shape || !moves) return std::nullopt;
  std::vector<Move> back;
  for (const Move& move : *moves) {
    const bool is_top = std::none_of(moves->begin(), moves->end(), [&](const Move& other) {
      return other.to_axis == move.to_axis && other.to_stride > move.to_stride;
    });
    const int64_t whole = is_top ? 0 : ceil_div((*shape)[move.from_axis], move.from_stride);
    back.push_back(
        {move.to_axis, move.to_stride, move.extent != 0 ? move.extent : whole, move.from_axis, move.from_stride});
  }
  const std::optional<Layout> seen = moved(fragment_layout, back, *shape);
  std::optional<Layout> layout = seen ? completed(*seen) : std::nullopt;
  return layout && count(layout->registers) <= count(seen->registers) ? layout : std::nullopt;
}

bool is_in_reach(const Parallel& loop, const Layout& loop_layout, const FragmentAccess& access,
                 const Layout& fragment_layout, const Facts& facts) {
  if (fragment_layout.is_held_whole()) return !access.writes || loop_layout.is_held_whole();
  const std::optional<Layout> seen = as_seen_by(loop, loop_layout, access.place);
  if (!seen || seen->threads != fragment_layout.threads) return false;
  if (access.writes && seen->replicas() != loop_layout.replicas()) return false;
  if (indices_of(access.place) == loop.vars) return true;

  // Registers and constant terms must not carry into a digit that picks the thread.
  const Var reg = make_var("r");
  Facts inside = facts;
  inside.bind_range(reg, integer(0), integer(count(loop_layout.registers)));
  visit(loop.body, [&](const Stmt& stmt) {
    const auto* inner = as<For>(stmt);
    if (inner != nullptr && as_int(inner->begin) && as_int(inner->end))
      inside.bind_range(inner->var, inner->begin, inner->end);
  });
  const std::vector<Expr> offset = offset_of(loop, loop_layout, reg, access.place);
  return std::all_of(fragment_layout.threads.begin(), fragment_layout.threads.end(), [&](const Digit& digit) {
    return digit.axis == kReplicated || inside.proves(eq(offset[digit.axis] / digit.stride % digit.extent, 0));
  });
}

Expr register_in_loop(const Parallel& loop, const Layout& loop_layout, const Expr& reg, const Expr& place,
                      const Layout& fragment_layout) {
  if (fragment_layout.is_held_whole()) return register_of(fragment_layout, indices_of(place));
  if (loop_layout.registers == fragment_layout.registers && indices_of(place) == loop.vars) return reg;
  return register_of(fragment_layout, offset_of(loop, loop_layout, reg, place));
}

int64_t narrowest_element(const Block& block) {
  int64_t narrowest = 32;
  visit_exprs(block, [&](const Expr& expr) {
    if (expr->op == Op::Place && is_memory(expr->buffer))
      narrowest = std::min<int64_t>(narrowest, bits(expr->buffer->dtype));
  });
  return narrowest;
}

Expr spelled_out(const Parallel& loop, const Expr& expr) {
  constexpr uint32_t kLargestValue = 512;
  Substitution values;
  visit(loop.body, [&](const Stmt& stmt) {
    const auto* let = as<Let>(stmt);
    if (let == nullptr) return;
    if (const Expr value = substitute(let->value, values); value->size <= kLargestValue) values[let->var] = value;
  });
  return substitute(expr, values);
}

Layout coalesced_layout(const Parallel& loop, const Shape& shape, int64_t threads, int64_t element_bits,
                        const Facts& facts) {
  const int64_t vector = 128 / element_bits;
  // Each access has a vote for each element that it reaches, so a table of rows counts for little beside the rows.
  std::vector<double> votes(shape.size());
  bool gathers = false;
  // An iteration that writes several neighbours fills a vector with fewer others.
  Shape interleaved(shape.size(), 1);
  const BufferSet written = effects_of(loop.body).writes;
  // Where rows do not start on whole vectors, a thread's neighbours would take an access each, far from the next
  // thread's.
  Shape pitch(shape.size());
  visit_exprs(loop.body, [&](const Expr& expr) {
    if (expr->op != Op::Place || expr->buffer->scope != Scope::Global) return;
    const Expr spelled = spelled_out(loop, expr);
    double elements = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (uses(spelled, loop.vars[axis])) elements *= static_cast<double>(shape[axis]);
    }
    gathers |= std::ranges::any_of(
        indices_of(spelled), [&](const Expr& index) { return index->reads_memory && uses_any(index, loop.vars); });
    for (size_t d = 0; d < expr->buffer->strides.size(); ++d) {
      if (!is_int(expr->buffer->strides[d], 1) || is_int(expr->buffer->shape[d], 1)) continue;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const std::optional<Affine> index = affine_in(expr->args[d], loop.vars[axis]);
        if (!index || index->coefficient < 1 || index->coefficient > kMostInterleaved) continue;
        votes[axis] += elements / static_cast<double>(index->coefficient);
        if (index->coefficient > 1) {
          if (written.contains(root(expr->buffer))) interleaved[axis] = std::max(interleaved[axis], index->coefficient);
          continue;
        }
        const Expr start = substitute(expr, bind_vars({loop.vars[axis]}, {integer(0)}));
        if (d > 0 && !is_int(expr->buffer->shape[d - 1], 1) && !is_int(misalignment(start, vector, facts), 0))
          pitch[axis] = std::gcd(pitch[axis], facts.multiple(expr->buffer->strides[d - 1]));
      }
    }
  });
  // So would those of a store that runs on from one such row to the next, as in `Y[i / n, i % n]`.
  for (const Stmt& stmt : loop.body) {
    const auto* write = as<Store>(stmt);
    if (write == nullptr || write->place->buffer->scope != Scope::Global) continue;
    const std::vector<Expr>& strides = write->place->buffer->strides;
    if (strides.size() < 2 || !is_int(strides.back(), 1)) continue;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto wraps = [&](const Expr& part) { return part->op == Op::FloorMod && uses(part, loop.vars[axis]); };
      if (any_of(write->place->args[strides.size() - 1], wraps))
        pitch[axis] = std::gcd(pitch[axis], facts.multiple(strides.end()[-2]));
    }
  }
  Coalescing coalescing{.vector = vector, .element_bits = element_bits};
  for (int axis = 0; axis < static_cast<int>(shape.size()); ++axis) {
    if (shape[axis] > 1 && (shape[coalescing.axis] == 1 || votes[axis] >= votes[coalescing.axis]))
      coalescing.axis = axis;
  }
  coalescing.vector = std::gcd(vector / std::gcd(vector, interleaved[coalescing.axis]), pitch[coalescing.axis]);
  while (coalescing.vector > 1 &&
         (shape[coalescing.axis] % coalescing.vector != 0 || product(shape) < threads * coalescing.vector)) {
    coalescing.vector /= 2;
  }
  // With just a cache line's worth of threads on each row, a thread meets few rows, and so looks few up.
  const auto is_shared = [](const Buffer& buffer) { return buffer->scope == Scope::Shared; };
  if (gathers && coalescing.vector == vector && std::ranges::any_of(written, is_shared)) coalescing.threads = 8;
  return blocked(shape, threads, coalescing);
}

}  // namespace tw::gpu
