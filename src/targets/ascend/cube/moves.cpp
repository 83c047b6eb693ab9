#include "targets/ascend/cube/moves.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/walk.h"
#include "support/error.h"
#include "targets/ascend/hardware.h"
#include "transform/sweeps.h"

namespace tw::ascend {
namespace {

bool is_cut(const Region& region) {
  return std::ranges::any_of(region.ends, [](const Expr& end) { return static_cast<bool>(end); });
}

std::optional<Move> loop_as_move(const Stmt& stmt, const Facts& facts) {
  const Parallel& loop = *as<Parallel>(stmt);
  const auto is_fixed = [](const Expr& extent) { return as_int(extent).value_or(0) > 0; };
  if (loop.body.empty() || !std::ranges::all_of(loop.extents, is_fixed)) return std::nullopt;
  Move move;
  Block body = loop.body;
  if (const auto* atomic = as<Atomic>(loop.body.back())) {
    if (atomic->op != Op::Add || atomic->previous || atomic->order != MemoryOrder::Relaxed) return std::nullopt;
    body.back() = make_stmt(Store{atomic->place, atomic->value});
    move.adds = true;
  }
  const Facts inside = facts.inside(stmt, loop.body);
  const std::optional<Store> store = only_store(body, inside);
  if (!store) return std::nullopt;
  Expr element = before_conversion(store->value);
  if (element->op == Op::Max && (is_zero(element->args[0]) || is_zero(element->args[1]))) {
    element = Expr(element->args[is_zero(element->args[1]) ? 0 : 1]);
    move.rectifies = true;
  }
  if (element->op != Op::Load || uses_any(element->args[1], loop.vars)) return std::nullopt;
  const std::optional<Sweep> source = sweep_of(element->args[0], loop, inside);
  const std::optional<Sweep> destination = sweep_of(store->place, loop, inside);
  if (!source || !destination) return std::nullopt;
  move.transposes = source->order != destination->order;
  if (move.transposes && source->order.size() != 2) return std::nullopt;
  move.source = source->region;
  move.destination = destination->region;
  move.fallback = element->args[1];
  return move;
}

/// The checks behind `cube_obstacle`. Each gives a reason, or nothing.
class CubeRules {
 public:
  CubeRules(const Facts& facts, const std::function<Bank(const Buffer&)>& bank_of) : facts_(facts), bank_of_(bank_of) {}

  [[nodiscard]] std::string of_fill(const Fill& fill) const {
    const Region& tile = fill.destination;
    if (!is_in(tile, Bank::L1) && !is_in(tile, Bank::L0C)) return "it fills only tiles in L1 and L0C";
    if (!is_zero(fill.value)) return "it fills only with zeros";
    if (is_in(tile, Bank::L1)) return of_target(tile);
    return first_of({of_sums(tile), of_inside(tile), is_cut(tile) ? "a slice of L0C must have a constant size" : ""});
  }

  [[nodiscard]] std::string of_move(const Move& move) const {
    if (move.source.buffer->scope == Scope::Global && is_in(move.destination, Bank::L1)) return of_load(move);
    if (is_in(move.source, Bank::L0C) && move.destination.buffer->scope == Scope::Global) return of_store(move);
    if (is_in(move.source, Bank::L1) && (is_in(move.destination, Bank::L0A) || is_in(move.destination, Bank::L0B))) {
      return first_of({of_plain(move), of_operand(move.source), of_inside(move.source), of_whole(move.destination)});
    }
    return "it copies only from global memory to L1, from L1 to L0A and L0B, and from L0C to global memory";
  }

  [[nodiscard]] std::string of_product(const Gemm& gemm) const {
    const DType input = gemm.a.buffer->dtype;
    const DType sums = gemm.c.buffer->dtype;
    const bool takes_floats =
        input == DType::F16 || input == DType::BF16 || input == DType::F32 || input == DType::TF32;
    if (gemm.b.buffer->dtype != input ||
        (takes_floats ? sums != DType::F32 : input != DType::I8 || sums != DType::I32)) {
      return fmt::format(
          "it multiplies float16, bfloat16 or float32 into float32, and int8 into int32, but this is {} by {} into {}",
          name_of(input), name_of(gemm.b.buffer->dtype), name_of(sums));
    }
    if (!is_in(gemm.c, Bank::L0C)) return fmt::format("it sums only in L0C, where '{}' is not", gemm.c.buffer->name);
    return first_of({of_factor(gemm.a, Bank::L0A), of_factor(gemm.b, Bank::L0B), of_sums(gemm.c)});
  }

 private:
  static std::string first_of(std::initializer_list<std::string> reasons) {
    const auto* found = std::ranges::find_if(reasons, [](const std::string& reason) { return !reason.empty(); });
    return found == reasons.end() ? "" : *found;
  }

  [[nodiscard]] bool is_in(const Region& region, Bank bank) const {
    return region.buffer->scope != Scope::Global && bank_of_(region.buffer) == bank;
  }

  static std::string of_plain(const Move& move) {
    if (move.source.buffer->dtype != move.destination.buffer->dtype) return "it cannot convert an operand";
    return move.rectifies || move.adds ? "it applies ReLU and adds only on the way out of L0C" : "";
  }

  /// A matrix inside its tile that starts on a multiple of the steps, and ends on one or at the tile's edge.
  [[nodiscard]] std::string of_slice(const Region& tile, int64_t row_step, int64_t column_step,
                                     bool ends_anywhere = false) const {
    const std::string& name = tile.buffer->name;
    const size_t rank = tile.extents.size();
    if (tile.buffer->owner) return fmt::format("it keeps tiles in fractals, so '{}' cannot be a view", name);
    if (rank < 2 || std::any_of(tile.extents.begin(), tile.extents.end() - 2, [](int64_t n) { return n != 1; })) {
      return fmt::format("it takes one matrix at a time, in the last two dimensions of '{}'", name);
    }
    for (size_t d = rank - 2; d < rank; ++d) {
      const int64_t step = d + 1 == rank ? column_step : row_step;
      const Expr end = tile.corner[d] + tile.extents[d];
      const bool ends_well =
          ends_anywhere || facts_.divides(step, end) || facts_.proves(eq(end, tile.buffer->shape[d]));
      if (!facts_.divides(step, tile.corner[d]) || !ends_well) {
        return fmt::format("a slice of '{}' must be cut at multiples of {} {}", name, step,
                           d + 1 == rank ? "columns" : "rows");
      }
    }
    return "";
  }

  /// A product's regions are known to be; those of other operations may reach past their tiles.
  [[nodiscard]] std::string of_inside(const Region& tile) const {
    for (size_t d = std::max<size_t>(tile.corner.size(), 2) - 2; d < tile.corner.size(); ++d) {
      const Expr& corner = tile.corner[d];
      if (facts_.proves(both(le(0, corner), le(corner, tile.buffer->shape[d] - tile.extents[d])))) continue;
      return fmt::format("the slice must provably lie inside '{}'", tile.buffer->name);
    }
    return "";
  }

  /// A part of a tile in L1 that is written.
  [[nodiscard]] std::string of_target(const Region& tile) const {
    return first_of({of_slice(tile, 1, fractal_columns(tile.buffer->dtype)), of_inside(tile),
                     tile.ends.back() ? "a slice of a tile in L1 must have a constant number of columns" : ""});
  }

  static std::string of_whole(const Region& tile) {
    const size_t rank = tile.extents.size();
    bool is_whole = rank >= 2 && !tile.buffer->owner;
    for (size_t d = 0; is_whole && d < rank; ++d) {
      is_whole = d + 2 < rank ? tile.extents[d] == 1
                              : is_int(tile.corner[d], 0) && is_int(tile.buffer->shape[d], tile.extents[d]);
    }
    return is_whole ? "" : fmt::format("it takes only whole matrices of '{}', which is in L0", tile.buffer->name);
  }

  [[nodiscard]] std::string of_operand(const Region& tile) const {
    const int64_t side = square_side(tile.buffer->dtype);
    return of_slice(tile, side, side, true);
  }

  [[nodiscard]] std::string of_factor(const Region& tile, Bank own) const {
    if (is_in(tile, own)) return of_whole(tile);
    if (is_in(tile, Bank::L1)) return of_operand(tile);
    return fmt::format("it reads this operand from L1 or {}, where '{}' is not", name_of(own), tile.buffer->name);
  }

  [[nodiscard]] std::string of_sums(const Region& tile) const {
    return of_slice(tile, kFractalRows, tile.buffer->dtype == DType::I32 ? square_side(DType::I8) : kFractalRows);
  }

  /// Columns are cut from the front only in whole fractals.
  [[nodiscard]] std::string of_global(const Region& global, const Region& tile, int64_t step) const {
    const std::optional<size_t> columns = matrix_axes(global, tile).columns;
    if (!columns) return "";
    const std::string& name = global.buffer->name;
    if (!facts_.proves(eq(global.buffer->strides[*columns], 1))) {
      return fmt::format("the tile's rows must be contiguous in '{}'", name);
    }
    const Expr& first = global.corner[*columns];
    if (facts_.divides(step, first) || facts_.proves(le(0, first))) return "";
    return fmt::format("the first column in '{}' must be a multiple of {} or never negative, as T.max(column, 0) is",
                       name, step);
  }

  [[nodiscard]] std::string of_load(const Move& move) const {
    if (move.transposes) return "it transposes only between L1 and L0; use the product's transpose flags";
    const int64_t step = fractal_columns(move.destination.buffer->dtype);
    std::string reason = first_of({of_plain(move), of_target(move.destination)});
    if (!reason.empty()) return reason;
    if (move.fallback && !is_zero(move.fallback)) return "it pads only with zeros";
    return of_global(move.source, move.destination, step);
  }

  [[nodiscard]] std::string of_store(const Move& move) const {
    if (move.transposes) return "it cannot transpose a result";
    const DType from = move.source.buffer->dtype;
    const DType to = move.destination.buffer->dtype;
    if (to != from && (from != DType::F32 || (to != DType::F16 && to != DType::BF16))) {
      return fmt::format("it cannot store {} as {}", name_of(from), name_of(to));
    }
    std::string reason = first_of({of_slice(move.source, 1, kFractalRows, true), of_inside(move.source)});
    if (!reason.empty()) return reason;
    // The elements that such a slice leaves out would be stored as the fallback, unless the other side lacks them too.
    const auto cuts = [&](const Region& region) {
      std::vector<Expr> lengths;
      for (size_t d = 0; d < region.ends.size(); ++d) {
        if (region.extents[d] == 1) continue;
        lengths.push_back(region.ends[d] ? facts_.simplify(region.ends[d] - region.corner[d]) : Expr());
      }
      return lengths;
    };
    if (is_cut(move.source) && cuts(move.source) != cuts(move.destination)) {
      return "a slice of a tile in L0C must have a constant size, or that of the slice that it is stored to";
    }
    return of_global(move.destination, move.source, kFractalRows);
  }

  const Facts& facts_;
  const std::function<Bank(const Buffer&)>& bank_of_;
};

}  // namespace

std::optional<Move> as_move(const Stmt& stmt, const Facts& facts) {
  if (const auto* copy = as<Copy>(stmt)) return Move{copy->source, copy->destination, copy->fallback};
  return as<Parallel>(stmt) != nullptr ? loop_as_move(stmt, facts) : std::nullopt;
}

Stmt statement_of(const Move& move, const Span& span) {
  if (!move.rectifies && !move.adds) return make_stmt(Copy{move.source, move.destination, move.fallback}, span);
  Parallel loop;
  for (const int64_t extent : move.source.squeezed()) {
    loop.vars.push_back(make_var("i"));
    loop.extents.push_back(integer(extent));
  }
  Expr element = load(move.source.at_squeezed(loop.vars), move.fallback);
  if (move.rectifies) element = maximum(element, constant({element->dtype, 0}));
  const Expr target = move.destination.at_squeezed(loop.vars);
  element = cast(move.destination.buffer->dtype, element);
  loop.body = {move.adds ? make_stmt(Atomic{Op::Add, target, element, MemoryOrder::Relaxed, {}}, span)
                         : make_stmt(Store{target, element}, span)};
  return make_stmt(std::move(loop), span);
}

MatrixAxes matrix_axes(const Region& global, const Region& tile) {
  MatrixAxes axes;
  size_t d = global.extents.size();
  const auto next = [&] {
    while (global.extents[--d] == 1) {
    }
    return d;
  };
  if (tile.extents.back() != 1) axes.columns = next();
  if (tile.extents[tile.extents.size() - 2] != 1) axes.rows = next();
  return axes;
}

int64_t fractal_columns(DType dtype) { return kBlockBytes * 8 / bits(dtype); }

int64_t square_side(DType dtype) { return std::max(kFractalRows, fractal_columns(dtype)); }

std::string cube_obstacle(const Stmt& stmt, const Facts& facts, const std::function<Bank(const Buffer&)>& bank_of) {
  const CubeRules rules(facts, bank_of);
  std::vector<Expr> scalars;
  std::string reason = "it has no arithmetic but products, and no access to single elements of its tiles";
  if (const std::optional<Move> move = as_move(stmt, facts)) {
    reason = rules.of_move(*move);
    for_each_expr(make_stmt(Copy{move->source, move->destination, {}}), [&](const Expr& e) { scalars.push_back(e); });
  } else {
    if (const auto* fill = as<Fill>(stmt)) reason = rules.of_fill(*fill);
    if (const auto* gemm = as<Gemm>(stmt)) reason = rules.of_product(*gemm);
    if (reason.empty()) for_each_expr(stmt, [&](const Expr& expr) { scalars.push_back(expr); });
  }
  for (const Expr& scalar : scalars) {
    for (const Buffer& read : effects_of(scalar).reads) {
      if (reason.empty() && read->scope != Scope::Global && read->scope != Scope::Local) {
        reason = fmt::format("it cannot read an index from the tile '{}'; read it from global memory", read->name);
      }
    }
  }
  return reason;
}

}  // namespace tw::ascend
