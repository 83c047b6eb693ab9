#include "targets/gpu/thread_loads.h"

#include <algorithm>

#include "analysis/linear.h"
#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/passes.h"
#include "transform/flatten.h"

namespace tw::gpu {
namespace {

/// A nest of counted loops, snapshots and branches around one store, in terms of its counters.
struct Nest {
  std::vector<Counter> counters;
  Facts facts;
  Expr condition = boolean(true);
  Store write;
};

std::optional<Nest> as_nest(Stmt stmt, Nest nest) {
  constexpr uint32_t kLargestSnapshot = 512;
  Substitution names;
  while (as<Store>(stmt) == nullptr) {
    const auto* loop = as<For>(stmt);
    const auto* branch = as<If>(stmt);
    if (const std::optional<Counter> counter = counter_of(stmt)) {
      nest.counters.push_back(*counter);
      nest.facts.bind_range(loop->var, loop->begin, loop->end);
    } else if (branch != nullptr && branch->otherwise.empty()) {
      nest.condition = both(nest.condition, substitute(branch->condition, names));
    } else {
      return std::nullopt;
    }
    const Block body = loop != nullptr ? loop->body : branch->then;
    if (body.empty()) return std::nullopt;
    for (auto inner = body.begin(); inner + 1 != body.end(); ++inner) {
      const auto* let = as<Let>(*inner);
      if (let == nullptr) return std::nullopt;
      const Expr value = substitute(let->value, names);
      if (value->size > kLargestSnapshot) return std::nullopt;
      names[let->var] = value;
    }
    stmt = body.back();
  }
  nest.write = {substitute(as<Store>(stmt)->place, names), substitute(as<Store>(stmt)->value, names)};
  return nest;
}

class Recognizer {
 public:
  explicit Recognizer(const Lowering& lowering) : lowering_(lowering), kernel_(lowering.kernel), uniformity_(kernel_) {}

  /// `outermost` is the outermost loop around the block, or null.
  Block walk(const Block& block, const Facts& outer, const Stmt& outermost, bool is_pipelined) {
    return rewrite_with_facts(block, outer, [&](const Stmt& stmt, const Facts& facts) -> std::optional<Block> {
      if (!is_control(stmt)) return Block{stmt};
      if (const Stmt loop = is_pipelined ? as_parallel(stmt, facts, outermost) : nullptr) return Block{loop};
      if (!uniformity_.has_uniform_control(stmt)) return Block{stmt};
      const bool pipelines = as<For>(stmt) != nullptr && as<For>(stmt)->kind == LoopKind::Pipelined;
      return Block{map_blocks(stmt, [&](const Block& body) {
        return walk(body, facts.inside(stmt, body), !outermost && is_loop(stmt) ? stmt : outermost,
                    is_pipelined || pipelines);
      })};
    });
  }

 private:
  [[nodiscard]] Stmt as_parallel(const Stmt& stmt, const Facts& facts, const Stmt& outermost) const {
    const std::optional<Nest> nest = as_nest(stmt, {.counters = {{kernel_.thread, kernel_.threads}}, .facts = facts});
    if (!nest) return nullptr;
    const Buffer& tile = nest->write.place->buffer;
    const Effects effects = effects_of(stmt);
    const auto is_global = [](const Buffer& buffer) { return buffer->scope == Scope::Global; };
    if (tile->scope != Scope::Shared || tile->owner || effects.reads.contains(tile) || effects.observable ||
        std::ranges::none_of(effects.reads, is_global) || nest->write.place->lanes != 1) {
      return nullptr;
    }
    const auto strides = strides_that_cover(nest->write.place, nest->counters, nest->facts);
    if (!strides || !(is_true(nest->condition) || skips_only_undefined(stmt, *nest, outermost))) return nullptr;

    const Expr value = select(nest->condition, nest->write.value, constant({tile->dtype, 0}));
    // Constants in place of the counters would fold away parts of the value, and hide what those depend on.
    Substitution unknown;
    for (size_t i = 0; i < strides->size(); ++i) {
      const Var& var = nest->counters[i].first;
      if ((*strides)[i] == 0 && uses(value, var)) return nullptr;
      unknown[var] = make_var(var->name, var->dtype);
    }
    if (!uniformity_.is_uniform(substitute(value, unknown))) return nullptr;
    const auto fill = [&](const std::vector<Expr>& at) {
      Facts inside = facts;
      for (size_t d = 0; d < at.size(); ++d) inside.bind_range(at[d], integer(0), tile->shape[d]);
      const Expr position = flat_offset(tile, at, inside);
      Substitution digits;
      for (size_t i = 0; i < strides->size(); ++i) {
        const auto& [var, extent] = nest->counters[i];
        if ((*strides)[i] != 0) digits[var] = cast(var->dtype, position / (*strides)[i] % extent);
      }
      return Block{store(place(tile, at), inside.simplify(substitute(value, digits)), stmt->span)};
    };
    return for_each_point(tile_shape(tile), fill, stmt->span);
  }

  /// Whether the elements that the nest skips are never written at all, so that they may as well be zero.
  [[nodiscard]] bool skips_only_undefined(const Stmt& stmt, const Nest& nest, const Stmt& outermost) const {
    if (effects_of(without(kernel_.body, stmt)).writes.contains(nest.write.place->buffer)) return false;
    const Block around = without({outermost}, stmt);
    const BufferSet written = effects_of(around).writes;
    const auto may_change = [&](const Buffer& buffer) { return may_alias(lowering_.function, buffer, written); };
    return std::ranges::none_of(effects_of(nest.condition).reads, may_change) &&
           !any_of(around, [&](const Stmt& other) { return uses_any(nest.condition, defined_vars(other)); });
  }

  const Lowering& lowering_;
  const Kernel& kernel_;
  Uniformity uniformity_;
};

}  // namespace

std::optional<Counter> counter_of(const Stmt& stmt) {
  const auto* loop = as<For>(stmt);
  const int64_t steps = loop != nullptr && is_int(loop->begin, 0) ? as_int(loop->end).value_or(0) : 0;
  return steps > 0 ? std::optional(Counter{loop->var, steps}) : std::nullopt;
}

std::optional<std::vector<int64_t>> strides_that_cover(const Expr& place, const std::vector<Counter>& counters,
                                                       const Facts& facts) {
  const Expr target = facts.simplify(place);
  Expr position = facts.simplify(flat_offset(target->buffer, indices_of(target), facts));
  std::vector<int64_t> strides;
  std::multimap<int64_t, int64_t> extents;
  for (const auto& [var, extent] : counters) {
    const std::optional<Affine> line = affine_in(position, var);
    if (!line) return std::nullopt;
    strides.push_back(extent > 1 ? line->coefficient : 0);
    if (strides.back() != 0) extents.emplace(strides.back(), extent);
    position = line->base;
  }
  int64_t reached = 1;
  for (const auto& [stride, extent] : extents) {
    if (stride != reached) return std::nullopt;
    reached *= extent;
  }
  const bool covers =
      is_true(mask_of(target)) && reached == product(tile_shape(target->buffer)) && is_int(facts.simplify(position), 0);
  return covers ? std::optional(strides) : std::nullopt;
}

void recognize_thread_loads(Lowering& lowering) {
  if (!lowering.may_load_ahead() || !uses(lowering.kernel.body, lowering.kernel.thread)) return;
  lowering.kernel.body = Recognizer(lowering).walk(lowering.kernel.body, lowering.facts(), nullptr, false);
}

}  // namespace tw::gpu
