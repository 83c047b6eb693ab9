#include <algorithm>
#include <numeric>

#include "analysis/uniformity.h"
#include "ir/walk.h"
#include "support/error.h"
#include "targets/ascend/cores/passes.h"
#include "targets/ascend/cores/survey.h"
#include "targets/ascend/grid.h"
#include "transform/assign_cores.h"

// Shared memory changes hands in rounds. In each, its first user waits for `free`, works, and sets `ready`; the other
// kind of core waits for `ready`, works, and sets `free`. A round lies inside one block of statements, so flags balance
// on every path and never count above one. `free` is set once before a core's first block, and taken after its last.

namespace tw::ascend {
namespace {

/// The sets that a flag can count.
constexpr int kMostPendingSets = 15;

Core opposite(Core core) { return core == Core::Cube ? Core::Vector : Core::Cube; }

Stmt signal_on(Core core, Signal signal, const Span& span) {
  return make_stmt(OnCore{core, {make_stmt(std::move(signal), span)}}, span);
}

Stmt wait_on(Core core, int id, const Span& span) {
  return signal_on(core, {Signal::Kind::WaitCross, Pipe::All, Pipe::All, integer(id)}, span);
}

/// Signals once the core's reads and writes of global memory, if any, are complete.
Block set_on(Core core, int id, bool has_read, bool has_written, const Span& span) {
  const Pipe writer = core == Core::Cube ? Pipe::Fix : Pipe::Mte3;
  Block result{
      signal_on(core, {Signal::Kind::SetCross, has_written ? writer : Pipe::Mte2, Pipe::All, integer(id)}, span)};
  if (has_read && has_written) {
    result.insert(result.begin(), signal_on(core, {Signal::Kind::Drain, Pipe::All, Pipe::All, {}}, span));
  }
  return result;
}

struct Channel {
  BufferSet buffers;
  int ready = 0;
  int free = 0;
  Core first = Core::Cube;
};

/// Sets `free` before a core's first block, and takes it after its last.
Block open_and_close(const Block& body, const Channel& channel, const Kernel& kernel, const Job& job) {
  const int64_t cores = job.device.cores;
  Expr is_first = boolean(true);
  Expr is_last = boolean(true);
  if (most_blocks(kernel, job.function) > cores) {
    const Expr count = count_blocks(kernel, job.function, cores);
    Expr block = integer(0, count->dtype);
    for (size_t d = kernel.grid.size(); d-- > 0;) block = block * kernel.grid[d] + kernel.block_vars[d];
    is_first = lt(block, cores);
    is_last = le(count, block + cores);
  }
  const Span& span = kernel.span;
  Block result{make_stmt(If{is_first, set_on(opposite(channel.first), channel.free, false, false, span), {}}, span)};
  append(result, body);
  result.push_back(make_stmt(If{is_last, {wait_on(channel.first, channel.free, span)}, {}}, span));
  return result;
}

class RoundMaker {
 public:
  RoundMaker(const Kernel& kernel, Channel channel) : kernel_(kernel), cores_(kernel), channel_(std::move(channel)) {}

  Block run(const Job& job) {
    bool is_known = false;
    visit(kernel_.body, [&](const Stmt& stmt) {
      if (!is_known && touches(own_effects(stmt))) channel_.first = cores_.core_of(stmt).value_or(Core::Vector);
      is_known = is_known || touches(own_effects(stmt));
    });
    const Block body = make_rounds(kernel_.body, false);
    if (rounds_ > 1 || most_blocks(kernel_, job.function) > job.device.cores) {
      return open_and_close(body, channel_, kernel_, job);
    }
    // The memory changes hands only once.
    return rewrite(body, [&](const Stmt& stmt) {
      const bool frees = is_cross_flag(stmt) && is_int(as<Signal>(stmt)->id, channel_.free);
      return frees ? std::optional(Block{}) : std::nullopt;
    });
  }

 private:
  /// One core's half of a round.
  struct Turn {
    Core core = Core::Cube;
    /// Just after its last statement.
    size_t end = 0;
    bool has_read = false;
    bool has_written = false;
  };

  [[nodiscard]] bool holds_any(const BufferSet& buffers) const {
    return std::ranges::any_of(buffers, [&](const Buffer& buffer) { return channel_.buffers.contains(buffer); });
  }
  [[nodiscard]] bool touches(const Effects& effects) const { return holds_any(effects.touched()); }

  /// Scalar code that every core could run is the vector cores', or the kernel has been refused.
  [[nodiscard]] bool uses_channel(const Stmt& stmt, Core core) const {
    return any_of({stmt}, [&](const Stmt& inner) {
      return cores_.core_of(inner).value_or(Core::Vector) == core && touches(own_effects(inner));
    });
  }

  Block make_rounds(const Block& block, bool is_in_loop) {
    Block result;
    std::optional<Turn> turn;
    Span span;
    const auto end_turn = [&] {
      const int id = turn->core == channel_.first ? channel_.ready : channel_.free;
      const Block set = set_on(turn->core, id, turn->has_read, turn->has_written, span);
      result.insert(result.begin() + static_cast<ptrdiff_t>(turn->end), set.begin(), set.end());
      turn.reset();
    };
    const auto next_turn = [&] {
      const Core core = turn ? opposite(turn->core) : channel_.first;
      if (turn) end_turn();
      if (core == channel_.first) rounds_ += is_in_loop ? 2 : 1;
      result.push_back(wait_on(core, core == channel_.first ? channel_.free : channel_.ready, span));
      turn = Turn{core, result.size()};
    };
    const auto end_round = [&] {
      if (turn && turn->core == channel_.first) next_turn();
      if (turn) end_turn();
    };
    for (const Stmt& stmt : block) {
      const bool on_cube = uses_channel(stmt, Core::Cube);
      const bool on_vector = uses_channel(stmt, Core::Vector);
      if ((on_cube && on_vector) || jumps_out({stmt})) {
        end_round();
        const bool repeats = is_in_loop || as<For>(stmt) != nullptr || as<While>(stmt) != nullptr;
        result.push_back(map_blocks(stmt, [&](const Block& body) { return make_rounds(body, repeats); }));
        continue;
      }
      if (!on_cube && !on_vector) {
        result.push_back(stmt);
        continue;
      }
      span = stmt->span;
      while (!turn || turn->core != (on_cube ? Core::Cube : Core::Vector)) next_turn();
      result.push_back(stmt);
      const Effects effects = effects_of(stmt);
      turn->end = result.size();
      turn->has_written |= holds_any(effects.writes);
      turn->has_read |= holds_any(effects.reads);
    }
    end_round();
    return result;
  }

  const Kernel& kernel_;
  CoreAssignment cores_;
  Channel channel_;
  /// More than one if any repeats.
  int rounds_ = 0;
};

/// At least two ids that the program's own flags leave free.
std::vector<int> unused_flags(const Kernel& kernel, const Job& job) {
  std::vector<int> ids(kCrossFlagIds);
  std::iota(ids.begin(), ids.end(), 0);
  for (const Step& step : steps_of(kernel, job)) {
    if (!is_cross_flag(step.stmt)) continue;
    const Interval range = step.facts.range(as<Signal>(step.stmt)->id);
    std::erase_if(ids, [&](int id) { return range.low <= id && id <= range.high; });
    if (ids.size() < 2) {
      refuse(step.stmt->span, "two of the {} cross flags must stay unused, to keep the cores of this kernel in step",
             kCrossFlagIds);
    }
  }
  return ids;
}

/// Each core runs many blocks, so neither kind may get so far ahead that the program's own flags overflow.
Block keep_in_step(const Kernel& kernel, const Job& job) {
  const std::vector<int> ids = unused_flags(kernel, job);
  int sets = 0;
  for (const Step& step : steps_of(kernel, job)) {
    const auto* signal = as<Signal>(step.stmt);
    if (signal != nullptr && signal->kind == Signal::Kind::SetCross) sets += step.is_in_loop ? kMostPendingSets : 1;
  }
  const Span& span = kernel.span;
  const Channel channel{{}, ids[0], ids[1]};
  Block body{wait_on(Core::Cube, channel.free, span)};
  append(body, set_on(Core::Cube, channel.ready, false, false, span));
  body.push_back(wait_on(Core::Vector, channel.ready, span));
  // Two blocks may overlap if the sets of both can be counted.
  const bool overlaps = 2 * sets <= kMostPendingSets;
  if (!overlaps) append(body, kernel.body);
  append(body, set_on(Core::Vector, channel.free, false, false, span));
  if (overlaps) append(body, kernel.body);
  return open_and_close(body, channel, kernel, job);
}

void refuse_shared_scalars(const Block& cube_program, const BufferSet& shared) {
  visit(cube_program, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (as<Parallel>(stmt) != nullptr) return;
    const auto check = [&](const Buffer& buffer) {
      if (!shared.contains(buffer)) return;
      refuse(stmt->span,
             "the cube core takes single elements of '{}', which it shares with the vector cores; order them with "
             "T.set_cross_flag and T.wait_cross_flag, or use two kernels",
             buffer->name);
    };
    if (store != nullptr) check(root(store->place->buffer));
    for_each_expr(stmt, [&](const Expr& expr) { std::ranges::for_each(effects_of(expr).reads, check); });
  });
}

/// The cube core waits for both vector cores, so they must take the same rounds.
void refuse_divergent_rounds(const Kernel& kernel, const std::vector<int>& ids) {
  if (!kernel.vector_core) return;
  Kernel pair = kernel;
  pair.thread = kernel.vector_core;
  pair.threads = kVectorCores;
  const Uniformity uniformity(pair);
  const auto is_ours = [&](const Stmt& stmt) {
    return is_cross_flag(stmt) && std::ranges::count(ids, as_int(as<Signal>(stmt)->id).value_or(-1)) != 0;
  };
  visit(pair.body, [&](const Stmt& stmt) {
    const bool steers = as<If>(stmt) != nullptr || as<For>(stmt) != nullptr || as<While>(stmt) != nullptr;
    if (steers && any_of({stmt}, is_ours) && !uniformity.has_uniform_control(stmt)) {
      refuse(stmt->span,
             "data passes between the cube core and the vector cores in here, so this must not depend on the vector "
             "core's index");
    }
  });
}

}  // namespace

Kernel insert_cross_flags(const Kernel& kernel, const Job& job) {
  if (!holds<Gemm>(kernel.body) && !holds<OnCore>(kernel.body)) return kernel;
  const Programs programs(kernel, job);
  Kernel result = kernel;
  if (first_flag_between_kinds(kernel.body)) {
    if (most_blocks(kernel, job.function) > job.device.cores) result.body = keep_in_step(kernel, job);
    return result;
  }
  const BufferSet shared = programs.shared();
  if (shared.empty()) return kernel;
  refuse_shared_scalars(programs.cube, shared);
  const std::vector<int> ids = unused_flags(kernel, job);
  // With too few flags, several buffers change hands together.
  std::vector<Channel> channels(std::min(shared.size(), ids.size() / 2));
  size_t next = 0;
  for (const Buffer& buffer : shared) channels[next++ % channels.size()].buffers.insert(buffer);
  for (size_t i = 0; i < channels.size(); ++i) {
    channels[i].ready = ids[2 * i];
    channels[i].free = ids[2 * i + 1];
    result.body = RoundMaker(result, channels[i]).run(job);
  }
  refuse_divergent_rounds(result, ids);
  return result;
}

}  // namespace tw::ascend
