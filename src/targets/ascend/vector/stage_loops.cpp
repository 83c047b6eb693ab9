#include <algorithm>
#include <unordered_set>

#include "analysis/effects.h"
#include "ir/walk.h"
#include "support/arithmetic.h"
#include "targets/ascend/vector/element_loop.h"
#include "targets/ascend/vector/vector.h"

namespace tw::ascend {
namespace {

/// For one loop's tiles, which leaves room for their doubles and for temporaries.
constexpr int64_t kStagingBytes = 48 << 10;
/// A copy is worth its while if at least one in so many of its elements is needed.
constexpr int64_t kSparsestWindow = 8;

bool is_global(const Expr& element) { return element->buffer->scope == Scope::Global; }

/// The loop must be run a step of this dimension at a time before an access is a box.
struct Peel {
  size_t dimension = 0;
};

/// The box of a global buffer that a tile stands for.
struct StagedBox {
  Region region;
  Buffer tile;

  [[nodiscard]] int64_t size() const { return product(region.extents); }

  void allocate(const Span& span, Block& out) {
    tile = make_padded_tile(region.buffer->name + "_tile", region.buffer->dtype, region.squeezed(), span);
    out.push_back(make_stmt(Allocate{tile}, span));
  }

  [[nodiscard]] Expr in_tile(const std::vector<Expr>& indices, const Facts& inside) const {
    std::vector<Expr> offsets;
    for (size_t k = 0; k < indices.size(); ++k) {
      if (region.extents[k] != 1) offsets.push_back(inside.simplify(cast(DType::I32, indices[k] - region.corner[k])));
    }
    return place(tile, offsets.empty() ? std::vector{integer(0)} : offsets);
  }
};

/// With `x ^ 1` and quotients as sums, of which the part that does not vary can be taken out.
std::vector<Expr> indices_as_sums(const Expr& element, const ElementLoop& loop, const Facts& inside) {
  const auto as_sum = [&](const Expr& part) {
    const int64_t number = part->op == Op::BitXor || part->op == Op::FloorDiv ? as_int(part->args[1]).value_or(0) : 0;
    if (number < 1 || !loop.varies(part)) return part;
    const Expr& x = part->args[0];
    if (part->op == Op::BitXor) return is_power_of_two(number) ? x + number - x / number % 2 * (2 * number) : part;
    const std::optional<LinearIndex> linear = linear_in(x, loop.vars);
    return linear ? linear->base / number + (linear->base % number + (x - linear->base)) / number : part;
  };
  std::vector<Expr> indices = indices_of(element);
  for (Expr& index : indices) index = inside.simplify(rewrite(index, as_sum));
  return indices;
}

class LoopStager {
 public:
  LoopStager(const ElementLoop& loop, const Facts& facts) : loop_(loop), facts_(facts), inside_(loop.inside(facts)) {
    for (const Var& var : loop.vars) origin_[var] = integer(0);
  }

  /// Finds the windows, and says what must be peeled first, if anything.
  std::optional<Peel> plan() {
    loop_.visit_parts([&](const Expr& part) {
      if (part->op == Op::Load && is_global(part->args[0]) && !window_of_.contains(part)) plan_load(part);
    });
    for (const Assignment& assignment : loop_.assignments) {
      stores_.push_back(is_global(assignment.place) && !assignment.atomic ? filled_window(assignment.place)
                                                                          : std::nullopt);
    }
    return peel_;
  }

  /// An estimate of what `run` allocates.
  [[nodiscard]] int64_t bytes_needed() const {
    int64_t total = 0;
    const int64_t points = points_of([](const Var&) { return true; });
    for (const StagedBox& window : loads_) total += bytes(window.region.buffer->dtype, window.size());
    for (const auto& [element, window] : window_of_) total += window ? 0 : bytes(element->dtype, points);
    for (const Assignment& one : loop_.assignments) total += is_global(one.place) ? bytes(one.value->dtype, points) : 0;
    return total;
  }

  Block run() {
    for (StagedBox& window : loads_) {
      window.allocate(loop_.span, out_);
      // What lies past the ends is never used, so it need not be cleared.
      Region used = Region::whole(window.tile);
      for (size_t k = 0, d = 0; k < window.region.ends.size(); ++k) {
        if (window.region.extents[k] == 1) continue;
        if (window.region.ends[k]) used.ends[d] = facts_.simplify(window.region.ends[k] - window.region.corner[k]);
        ++d;
      }
      out_.push_back(make_stmt(Copy{window.region, used, constant({window.tile->dtype, 0})}, loop_.span));
    }
    ElementLoop computation = loop_.with({});
    Block stores;
    for (size_t a = 0; a < loop_.assignments.size(); ++a) {
      Assignment assignment = loop_.assignments[a];
      assignment.value = staged(assignment.value);
      assignment.place = staged(assignment.place);
      if (!is_global(assignment.place)) {
        computation.assignments.push_back(assignment);
      } else if (std::optional<StagedBox>& window = stores_[a]) {
        window->allocate(loop_.span, out_);
        computation.assignments.push_back({window->in_tile(indices_of(assignment.place), inside_), assignment.value});
        const Expr zero = constant({window->tile->dtype, 0});
        stores.push_back(make_stmt(Copy{Region::whole(window->tile), window->region, zero}, loop_.span));
      } else {
        stores.push_back(store_by_elements(assignment, computation));
      }
    }
    if (!computation.assignments.empty()) out_.push_back(with_whole_rows(computation).as_parallel());
    append(out_, stores);
    return std::move(out_);
  }

 private:
  [[nodiscard]] int64_t points_of(const std::function<bool(const Var&)>& counts) const {
    int64_t points = 1;
    for (size_t d = 0; d < loop_.vars.size(); ++d) {
      if (counts(loop_.vars[d])) points = std::min<int64_t>(points * loop_.box[d].most, INT32_MAX);
    }
    return points;
  }

  /// Asks for the outermost variable of `index`, if the access still moves without it.
  void peel_for(const Expr& index, const Expr& element) {
    const auto moves = [&](const Var& var) { return uses(with_mask(element, {}), var); };
    for (size_t d = 0; d + 1 < loop_.vars.size() && !peel_; ++d) {
      if (uses(index, loop_.vars[d]) && std::ranges::count_if(loop_.vars, moves) > 1) peel_ = Peel{d};
    }
  }

  void plan_load(const Expr& access) {
    const Expr& element = access->args[0];
    const Buffer& buffer = element->buffer;
    const std::vector<Expr> indices = indices_as_sums(element, loop_, inside_);
    const int64_t needed = points_of([&](const Var& var) { return uses(with_mask(element, {}), var); });
    const int64_t largest = std::min<int64_t>(kSparsestWindow * needed + kRepeatBytes, INT32_MAX);
    StagedBox window{{buffer, indices, std::vector<int64_t>(indices.size(), 1), std::vector<Expr>(indices.size())}, {}};
    window_of_[access] = std::nullopt;
    for (size_t k = indices.size(); k-- > 0;) {
      if (!loop_.varies(indices[k])) continue;
      Expr first = indices[k]->reads_memory ? integer(0, indices[k]->dtype) : substitute(indices[k], origin_);
      Interval range = inside_.range(indices[k] - first);
      const int64_t size = as_int(buffer->shape[k]).value_or(INT32_MAX);
      if (range.low < INT32_MIN || range.high > INT32_MAX || range.high - range.low >= 2 * size ||
          indices[k]->reads_memory) {
        first = integer(0, indices[k]->dtype);
        range = {0, size - 1};
        is_clipped_.insert(access);
      }
      window.region.corner[k] = facts_.simplify(first + range.low);
      window.region.extents[k] = range.high - range.low + 1;
      for (size_t d = 0; d < loop_.vars.size() && indices[k]->dtype == DType::I32; ++d) {
        const Expr& count = loop_.box[d].count;
        if (as_int(count) || facts_.simplify(indices[k] - window.region.corner[k]) != loop_.vars[d]) continue;
        if (!is_clipped_.contains(access)) window.region.ends[k] = facts_.simplify(window.region.corner[k] + count);
      }
      if (window.region.extents[k] > largest || window.size() > largest) return peel_for(indices[k], element);
    }
    for (size_t w = 0; w < loads_.size() && !window_of_[access]; ++w) {
      if (absorb(loads_[w].region, window.region)) window_of_[access] = w;
    }
    if (window_of_[access]) return;
    window_of_[access] = loads_.size();
    loads_.push_back(window);
  }

  /// Grows `known` to hold `other`, if that costs no more than two copies would and keeps aligned rows aligned.
  [[nodiscard]] bool absorb(Region& known, const Region& other) const {
    if (known.buffer != other.buffer) return false;
    Region both = known;
    for (size_t k = 0; k < known.corner.size(); ++k) {
      if (other.corner[k]->dtype != known.corner[k]->dtype) return false;
      const std::optional<int64_t> shift = as_int(facts_.simplify(other.corner[k] - known.corner[k]));
      if (!shift) return false;
      const int64_t low = std::min<int64_t>(*shift, 0);
      if (*shift != 0 || known.ends[k] != other.ends[k]) both.ends[k] = {};
      both.corner[k] = facts_.simplify(known.corner[k] + low);
      both.extents[k] = std::max(known.extents[k], *shift + other.extents[k]) - low;
      const bool is_dense = !loop_.box.empty() && other.extents[k] == loop_.box.back().most;
      if (k + 1 == known.corner.size() && is_dense && *shift != 0) return false;
    }
    if (product(both.extents) > product(known.extents) + product(other.extents)) return false;
    known = both;
    return true;
  }

  /// The box that a store fills exactly, as far as it lies in its buffer.
  std::optional<StagedBox> filled_window(const Expr& element) {
    const Expr mask = mask_beyond_bounds(element, inside_);
    const std::vector<Expr> indices = indices_of(element);
    Region region{element->buffer, indices, std::vector<int64_t>(indices.size(), 1), std::vector<Expr>(indices.size())};
    std::vector<int> moved(loop_.vars.size());
    for (size_t k = 0; k < indices.size(); ++k) {
      const std::optional<LinearIndex> index = linear_in(indices[k], loop_.vars);
      Expr count = integer(1);
      Expr corner = index ? index->base : Expr();
      bool fills = index.has_value();
      for (size_t d = loop_.vars.size(); fills && d-- > 0;) {
        const int64_t step = index->steps[d];
        if (step == 0) continue;
        fills = ++moved[d] == 1 && is_int(count, std::abs(step));
        if (step < 0) corner = corner + (loop_.box[d].count - 1) * step;
        count = count * loop_.box[d].count;
        region.extents[k] *= loop_.box[d].most;
      }
      if (!fills) {
        peel_for(indices[k], element);
        return std::nullopt;
      }
      region.corner[k] = facts_.simplify(corner);
      if (!is_int(count, region.extents[k])) region.ends[k] = facts_.simplify(corner + count);
    }
    if (!is_true(mask)) peel_for(mask, element);
    if (!is_true(mask) || std::ranges::count(moved, 0) != 0) return std::nullopt;
    return StagedBox{region, {}};
  }

  Expr staged(const Expr& expr) {
    if (!expr->reads_memory) return expr;
    if (const auto found = staged_.find(expr); found != staged_.end()) return found->second;
    std::vector<Expr> args;
    args.reserve(expr->args.size());
    for (const Expr& arg : expr->args) args.push_back(staged(arg));
    Expr result = with_args(expr, std::move(args));
    if (window_of_.contains(expr)) result = staged_load(expr, result);
    return staged_[expr] = result;
  }

  /// `access` is `original` with the loads inside it staged.
  Expr staged_load(const Expr& original, const Expr& access) {
    const std::optional<size_t> window = window_of_.at(original);
    if (!window) {
      const Expr kept = loop_.new_tile(access->args[0]->buffer->name + "_elements", access->dtype, out_);
      out_.push_back(loop_.with({{kept, access}}).as_parallel());
      return load(kept);
    }
    const Expr& element = access->args[0];
    const Expr inner = loads_[*window].in_tile(indices_as_sums(element, loop_, inside_), inside_);
    if (is_clipped_.contains(original)) return load(with_mask(inner, mask_of(element)), access->args[1]);
    // The copy reads zeros outside the buffer.
    const bool pads_alike = access->args[1]->op == Op::Const && access->args[1]->bits == 0;
    return select(pads_alike ? mask_beyond_bounds(element, inside_) : mask_of(element), load(inner), access->args[1]);
  }

  /// A loop that only stores, or applies an atomic to, what `computation` leaves in tiles.
  Stmt store_by_elements(Assignment assignment, ElementLoop& computation) {
    const auto keep = [&](const Expr& expr, DType stored) {
      computation.assignments.push_back({loop_.new_tile("results", stored, out_), cast(stored, expr)});
      return cast(expr->dtype, load(computation.assignments.back().place));
    };
    std::vector<Expr> indices = indices_of(assignment.place);
    for (Expr& index : indices) index = index->reads_memory ? keep(index, index->dtype) : index;
    const Expr mask = mask_of(assignment.place);
    assignment.place = place(assignment.place->buffer, indices, mask->reads_memory ? keep(mask, DType::F16) : mask);
    assignment.value = keep(assignment.value, assignment.value->dtype);
    return loop_.with({assignment}).as_parallel();
  }

  /// Rows of a fixed length join into fewer instructions. What is computed past their ragged ends is never copied out.
  [[nodiscard]] ElementLoop with_whole_rows(const ElementLoop& computation) const {
    if (loop_.box.size() < 2) return computation;
    ElementLoop whole = computation;
    whole.box.back() = Extent::of(whole.box.back().most);
    const Facts inside = whole.inside(facts_);
    bool is_safe = std::ranges::all_of(loop_.assignments, [](const Assignment& one) { return is_global(one.place); });
    whole.visit_parts([&](const Expr& part) {
      if (part->op == Op::Place) is_safe = is_safe && inside.proves(in_bounds(part->buffer, indices_of(part)));
    });
    return is_safe ? whole : computation;
  }

  const ElementLoop& loop_;
  const Facts& facts_;
  Facts inside_;
  Substitution origin_;
  std::optional<Peel> peel_;
  std::vector<StagedBox> loads_;
  /// For each global load, its place in `loads_`, unless it is too scattered for a copy.
  std::unordered_map<Expr, std::optional<size_t>, ExprHash> window_of_;
  /// The loads whose windows hold only what is inside the buffer.
  std::unordered_set<Expr, ExprHash> is_clipped_;
  std::vector<std::optional<StagedBox>> stores_;
  Substitution staged_;
  Block out_;
};

Block stage_loop(const ElementLoop& loop, const Facts& facts) {
  // A copy clips to its buffer by itself, but no further.
  const Facts inside = loop.inside(facts);
  const auto is_masked = [&](const Assignment& one) {
    return is_global(one.place) && !is_true(mask_beyond_bounds(one.place, inside));
  };
  if (std::ranges::any_of(loop.assignments, is_masked)) {
    if (const std::optional<ElementLoop> rest = without_masked_start(loop, facts))
      return refine(*rest, facts, stage_loop);
  }
  LoopStager stager(loop, facts);
  if (const std::optional<Peel> peel = stager.plan()) {
    return in_strips(loop, peel->dimension, 1, LoopKind::Pipelined, facts, stage_loop);
  }
  const int64_t size = stager.bytes_needed();
  if (size <= kStagingBytes || loop.vars.empty()) return stager.run();
  return in_smaller_strips(loop, ceil_div(size, kStagingBytes), LoopKind::Pipelined, facts, stage_loop);
}

bool needs_staging(const Stmt& parallel) {
  const BufferSet touched = effects_of(parallel).touched();
  const auto is_reachable = [](const Buffer& buffer) { return buffer->bank == Bank::Any || in_unified(buffer); };
  const auto in_memory = [](const Buffer& buffer) { return buffer->scope == Scope::Global; };
  if (!std::ranges::all_of(touched, is_reachable) || std::ranges::none_of(touched, in_memory)) return false;
  // An atomic of a tile's elements is a copy already.
  const Block& body = as<Parallel>(parallel)->body;
  const auto* atomic = body.size() == 1 ? as<Atomic>(body[0]) : nullptr;
  return atomic == nullptr || atomic->value->op != Op::Load || is_global(atomic->value->args[0]);
}

}  // namespace

Kernel stage_loops(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  result.body = rewrite_with_facts(
      kernel.body, job.facts(kernel), [&](const Stmt& stmt, const Facts& facts) -> std::optional<Block> {
        if (const auto* part = as<OnCore>(stmt); part != nullptr && part->core == Core::Cube) return Block{stmt};
        if (as<Parallel>(stmt) == nullptr) return std::nullopt;
        try {
          return needs_staging(stmt) ? lower_parallel(job.function, stmt, facts, stage_loop) : Block{stmt};
        } catch (const NotVectorizable&) {
          return Block{stmt};  // Vectorising meets the same obstacle, and notes it.
        }
      });
  return result;
}

}  // namespace tw::ascend
