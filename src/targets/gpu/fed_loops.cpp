#include "targets/gpu/fed_loops.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/intern.h"
#include "support/arithmetic.h"
#include "targets/gpu/boxes.h"
#include "targets/gpu/build.h"
#include "targets/gpu/bulk_store.h"
#include "targets/gpu/shared_memory.h"
#include "targets/gpu/tma.h"

namespace tw::gpu {
namespace {

constexpr int64_t kGroupRows = 64;

const Buffer& tensor_loaded_by(const Expr& load) { return load->args[0]->buffer; }

Buffer slot_tile(const Buffer& tensor, int64_t columns) {
  return make_tile(tensor->name, tensor->dtype, Scope::Shared, {kGroupRows, columns});
}

bool mentions(const Stmt& stmt, const Expr& load) {
  bool found = false;
  visit_exprs({stmt}, [&](const Expr& expr) { found |= expr == load; });
  return found;
}

Stmt with_loads_replaced(const FedLoop& fed, const std::function<Expr(size_t)>& value) {
  return rewrite_exprs({fed.loop},
                       [&](const Expr& expr) {
                         const auto found = std::ranges::find(fed.loads, expr, &FedLoad::load);
                         return found == fed.loads.end() ? expr : value(found - fed.loads.begin());
                       })
      .front();
}

Stmt marker_of(const FedLoop& fed) {
  Expr corners = integer(kMaxDimension);
  for (const FedLoad& load : fed.loads) {
    for (const Expr& index : load.box.corner) corners = minimum(corners, index);
  }
  return make_stmt(Let{make_var("corners"), corners}, fed.loop->span);
}

class FedLoopFinder {
 public:
  FedLoopFinder(const Lowering& lowering, Channel& channel) : lowering_(lowering), channel_(channel) {}

  /// The blocks of a cluster must use a ring equally often, so no branch may part such a loop from the channel's loads.
  void walk(const Block& block, Facts facts, Effects earlier) {
    const StmtSet loads = channel_.feeds.front().loads();
    const auto holds_load = [&](const Stmt& stmt) {
      return any_of(Block{stmt}, [&](const Stmt& inner) { return loads.contains(inner); });
    };
    const bool has_one_holder = std::ranges::count_if(block, holds_load) == 1;
    const auto holder = std::ranges::find_if(block, holds_load);
    const auto* branch = has_one_holder ? as<If>(*holder) : nullptr;
    for (auto at = block.begin(); at != block.end(); ++at) {
      if (branch != nullptr && at == holder && branch->otherwise.empty())
        return walk(branch->then, facts.inside(*at, branch->then), earlier);
      if (std::optional<FedLoop> fed = branch == nullptr ? examine(*at, facts, earlier) : std::nullopt) {
        if (holder < at && can_prefetch(*fed, Block(holder, at))) fed->earlier_loop = *holder;
        channel_.fed_loops.push_back(*fed);
      }
      earlier.add(effects_of(*at));
      facts.step_over(*at);
    }
  }

 private:
  [[nodiscard]] std::optional<FedLoop> examine(const Stmt& stmt, const Facts& facts, const Effects& earlier) const {
    const Plan& plan = lowering_.plan;
    const auto* loop = as<Parallel>(stmt);
    if (loop == nullptr || !plan.loops.contains(loop->vars[0]) || plan.dealt_loops.contains(loop->vars[0]))
      return std::nullopt;
    const Layout& layout = plan.loops.at(loop->vars[0]);
    if (!starts_with(layout.threads, {{4, 1, 2}, {8, 0, 1}, {4, 0, 16}})) return std::nullopt;
    std::vector<Expr> loads;
    visit_exprs(loop->body, [&](const Expr& expr) {
      if (expr->op == Op::Load && tensor_loaded_by(expr)->scope == Scope::Global && uses(expr, loop->vars[0]) &&
          uses(expr, loop->vars[1]) && std::ranges::count(loads, expr) == 0)
        loads.push_back(expr);
    });
    if (loads.empty()) return std::nullopt;
    // The widest are the hardest to place.
    std::ranges::stable_sort(loads, std::greater<>(), [](const Expr& load) { return bits(load->dtype); });

    const Stmt write = first_global_write(*loop);
    const Pieces pieces = pieces_of(layout, write ? as_write(write)->place->buffer->dtype : loads.front()->dtype);
    if (pieces.count == 0) return std::nullopt;
    FedLoop fed{.loop = stmt, .pieces = pieces.count, .piece_columns = pieces.columns};
    for (const Expr& load : loads) {
      const std::string obstacle = add_load(fed, load, facts, earlier);
      const std::string& name = tensor_loaded_by(load)->name;
      lowering_.context.note(stmt->span, "pipeline",
                             obstacle.empty()
                                 ? fmt::format("'{}' is loaded ahead by TMA, through the stages of '{}'", name,
                                               fed.loads.back().host->name)
                                 : fmt::format("'{}' is loaded into registers, not ahead by TMA: {}", name, obstacle));
    }
    if (fed.loads.empty()) return std::nullopt;
    fed.pieces_per_stage = fed.pieces;
    while (!place_slots(fed)) --fed.pieces_per_stage;
    return fed;
  }

  /// Gives the obstacle, if there is one.
  std::string add_load(FedLoop& fed, const Expr& load, const Facts& facts, const Effects& earlier) const {
    const std::optional<Region> box = box_accessed_by(fed.loop, load->args[0], facts);
    if (!box || !extents_of_rows(*box, kGroupRows)) return "the elements are not a plain box";
    const Buffer slot = slot_tile(box->buffer, fed.piece_columns);
    std::string obstacle = obstacle_to_tma_copy(lowering_, {*box, Region::whole(slot), load->args[1]}, facts);
    if (!obstacle.empty()) return obstacle;
    if (!precedes_writes(*as<Parallel>(fed.loop), load, earlier)) return "the kernel may have written it";

    FedLoop more = fed;
    more.loads.push_back({load, *box});
    const Stmt marker = marker_of(more);
    const Block marked = replace_statement(lowering_.kernel.body, fed.loop, {marker, fed.loop});
    obstacle = obstacle_to_running_ahead(lowering_, marked, {marker});
    if (!obstacle.empty()) return obstacle;
    if (!place_slots(more)) return "a stage has no room for a piece of it";
    fed = more;
    return "";
  }

  /// Whether the load reads what the tensor held when the block started. Where the kernel writes the tensor, other
  /// blocks may own what the loop skips, so the load must also be sure to run.
  [[nodiscard]] bool precedes_writes(const Parallel& loop, const Expr& load, Effects earlier) const {
    const Effects reading = effects_of(load);
    if (!depends(lowering_.function, effects_of(lowering_.kernel.body), reading)) return true;
    return std::ranges::all_of(loop.body, [&](const Stmt& stmt) {
      const bool is_safe =
          !mentions(stmt, load) || (!is_control(stmt) && !depends(lowering_.function, earlier, reading));
      earlier.add(effects_of(stmt));
      return is_safe;
    });
  }

  /// Finds each load room for `pieces_per_stage` pieces in one of the channel's tiles.
  bool place_slots(FedLoop& fed) const {
    const int64_t slots = fed.pieces_per_stage * lowering_.plan.threads / kWarpGroup;
    ByBuffer<int64_t> used;
    return std::ranges::all_of(fed.loads, [&](FedLoad& load) {
      const Buffer slot = slot_tile(load.box.buffer, fed.piece_columns);
      return std::ranges::any_of(channel_.feeds, [&](const Feed& feed) {
        // A stage is aligned only for its own swizzle.
        const int swizzle = std::min(widest_swizzle(slot), lowering_.plan.swizzle_of(feed.tile));
        const int64_t first = ceil_div(used[feed.tile], tile_bytes(slot));
        const int64_t end = (first + slots) * tile_bytes(slot);
        if (swizzle == 0 || end > tile_bytes(feed.tile)) return false;
        used[feed.tile] = end;
        load = {load.load, load.box, feed.tile, first, swizzle};
        return true;
      });
    });
  }

  /// `between` runs from the loop with the channel's loads up to the fed loop.
  [[nodiscard]] bool can_prefetch(const FedLoop& fed, const Block& between) const {
    const Block marker{marker_of(fed)};
    const auto is_needed = [&](const Var& var) { return uses(marker, var); };
    return as<For>(between.front()) != nullptr && channel_.episodes().back().loop == between.front() &&
           std::ranges::none_of(between,
                                [&](const Stmt& stmt) { return std::ranges::any_of(defined_vars(stmt), is_needed); });
  }

  const Lowering& lowering_;
  Channel& channel_;
};

}  // namespace

void plan_fed_loops(const Lowering& lowering, std::vector<Channel>& channels) {
  const auto room = [](const Channel& channel) {
    // Outside the loops, such a ring is between episodes.
    const auto is_in_loop = [](const Episode& episode) { return episode.loop != nullptr; };
    return channel.uses_tma() && std::ranges::all_of(channel.episodes(), is_in_loop) ? channel.stage_bytes() : 0;
  };
  Channel& roomiest = *std::ranges::max_element(channels, {}, room);
  if (room(roomiest) > 0) FedLoopFinder(lowering, roomiest).walk(lowering.kernel.body, lowering.facts(), {});
}

Block without_fed_loads(const Block& body, const std::vector<Channel>& channels) {
  return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    for (const Channel& channel : channels) {
      for (const FedLoop& fed : channel.fed_loops) {
        if (stmt == fed.loop)
          return Block{with_loads_replaced(fed, [&](size_t n) { return fed.loads[n].load->args[1]; })};
      }
    }
    return std::nullopt;
  });
}

FedLoopWriter::FedLoopWriter(Lowering& lowering, const Ring& ring, const FedLoop& fed)
    : lowering_(lowering),
      ring_(ring),
      fed_(fed),
      layout_(lowering.plan.loops.at(as<Parallel>(fed.loop)->vars[0])),
      groups_(lowering.plan.threads / kWarpGroup),
      span_(fed.loop->span) {
  for (const FedLoad& load : fed.loads) {
    const Buffer& tensor = load.box.buffer;
    const Expr columns = integer(fed.piece_columns);
    const Expr slots = integer(load.first_slot + fed.pieces_per_stage * groups_);
    views_.push_back(make_strided_view(
        ring.stages_of(load.host), tensor->name + "_pieces", tensor->dtype,
        {integer(ring.channel.stages), slots, integer(kGroupRows), columns},
        {integer(tile_bytes(load.host) / bytes(tensor->dtype)), columns * kGroupRows, columns, integer(1)}));
    lowering.plan.swizzles[views_.back()] = load.swizzle;
  }
}

Stmt FedLoopWriter::marker() const { return marker_of(fed_); }

Expr FedLoopWriter::opens_stage(const Expr& piece) const { return eq(piece % fed_.pieces_per_stage, 0); }

Expr FedLoopWriter::closes_stage(const Expr& piece) const {
  return either(opens_stage(piece + 1), eq(piece, fed_.pieces - 1));
}

Expr FedLoopWriter::slot(size_t load, const Expr& piece, const Expr& group, const Expr& row, const Expr& column) const {
  const Expr number = piece % fed_.pieces_per_stage * groups_ + group + fed_.loads[load].first_slot;
  return place(views_[load], {ring_.stage(), number, row, column});
}

Block FedLoopWriter::fetch(const Expr& piece, const Expr& group, bool to_stage) const {
  const std::vector<Expr> corner =
      element_at(layout_, group * kWarpGroup, piece * (count(layout_.registers) / fed_.pieces));
  Block result;
  for (size_t n = 0; n < fed_.loads.size(); ++n) {
    const FedLoad& load = fed_.loads[n];
    const int64_t panel = load.swizzle / bytes(load.box.buffer->dtype);
    for (int64_t column = 0; column < fed_.piece_columns; column += panel) {
      TensorCopy move = tensor_copy(lowering_.kernel.launch, load.box,
                                    {corner[0], corner[1] + column, kGroupRows, panel, load.swizzle});
      if (to_stage) {
        move.shared = slot(n, piece, group, integer(0), integer(column));
        move.barrier = ring_.full_barrier();
      }
      result.push_back(make_stmt(move, span_));
    }
  }
  return result;
}

Stmt FedLoopWriter::produce(const Expr& leads) const {
  int64_t piece_bytes = 0;
  for (const FedLoad& load : fed_.loads)
    piece_bytes += groups_ * tile_bytes(slot_tile(load.box.buffer, fed_.piece_columns));
  const auto one_piece = [&](const Var& piece) {
    const Expr stage_bytes = minimum(fed_.pieces - piece, fed_.pieces_per_stage) * piece_bytes;
    const Stmt loads = repeat(
        "group", groups_, LoopKind::Unrolled, [&](const Var& group) { return fetch(piece, group, true); }, span_);
    return Block{when(leads, {when(opens_stage(piece), ring_.claim(stage_bytes), span_), loads}, span_),
                 when(closes_stage(piece), ring_.advance(), span_)};
  };
  return repeat("piece", fed_.pieces, LoopKind::Pipelined, one_piece, span_);
}

Stmt FedLoopWriter::prefetch() const {
  // All blocks end their loops together. Spread over the last steps, their requests do not hold up the operands'.
  const For& loop = *as<For>(fed_.earlier_loop);
  const Expr number = cast(DType::I32, loop.var - loop.end) + fed_.pieces * groups_;
  return when(le(0, number), fetch(number / groups_, number % groups_, false), span_);
}

Stmt FedLoopWriter::consume() const {
  const std::vector<Var>& at = as<Parallel>(fed_.loop)->vars;
  const Expr group = lowering_.kernel.thread / kWarpGroup;
  const auto one_piece = [&](const Var& piece) {
    lowering_.plan.piece_loops[at[0]] = {piece, fed_.pieces};
    const Stmt loop = with_loads_replaced(
        fed_, [&](size_t n) { return load(slot(n, piece, group, at[0] % kGroupRows, at[1] % fed_.piece_columns)); });
    return Block{when(opens_stage(piece), ring_.await(), span_), loop,
                 when(closes_stage(piece), ring_.hand_back_after_reading(), span_)};
  };
  return repeat("piece", fed_.pieces, LoopKind::Share, one_piece, span_);
}

}  // namespace tw::gpu
