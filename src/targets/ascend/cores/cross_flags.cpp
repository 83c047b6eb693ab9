#include <algorithm>

#include "analysis/uniformity.h"
#include "ir/walk.h"
#include "support/error.h"
#include "targets/ascend/cores/passes.h"
#include "targets/ascend/cores/signals.h"
#include "targets/ascend/cores/survey.h"
#include "targets/ascend/grid.h"
#include "transform/assign_cores.h"

// Shared memory changes hands in rounds. In each, its first user waits for `free`, works, and sets `ready`; the other
// kind of core waits for `ready`, works, and sets `free`. A round lies inside one block of statements, so flags balance
// on every path and cannot pile up. `free` is set once before a core's first block, and taken after its last.

namespace tw::ascend {
namespace {

/// The accesses that one pair of flags orders.
struct Channel {
  Effects cube;
  Effects vector;
  /// They conflict only inside a block.
  bool is_within_blocks = false;
  int ready = 0;
  int free = 0;
  Core first = Core::Cube;
  /// The rounds that the first user may start before the other has ended one.
  int lead = 1;
};

bool intersect(const BufferSet& a, const BufferSet& b) {
  return std::ranges::any_of(a, [&](const Buffer& buffer) { return b.contains(buffer); });
}

/// One for each shared buffer, and, as a call may pass one tensor twice, one for each pipe of the cube core that
/// touches parameters which may be others of the vector cores.
std::vector<Channel> find_channels(const Programs& programs, const Function& function) {
  std::vector<Channel> channels;
  for (const Buffer& buffer : programs.shared()) {
    const Effects any{.reads = {buffer}, .writes = {buffer}};
    channels.push_back({any, any});
  }
  const auto aliases = [&](BufferSet buffers, const BufferSet& others) {
    std::erase_if(buffers, [&](const Buffer& buffer) {
      return std::ranges::none_of(
          others, [&](const Buffer& other) { return other != buffer && may_alias(function, buffer, other); });
    });
    return buffers;
  };
  const Effects cube = effects_of(programs.cube);
  const Effects vector = effects_of(programs.vector);
  if (const BufferSet loaded = aliases(cube.reads, vector.writes); !loaded.empty()) {
    channels.push_back({{.reads = loaded}, {.writes = aliases(vector.writes, loaded)}, true});
  }
  if (const BufferSet stored = aliases(cube.writes, vector.touched()); !stored.empty()) {
    const Effects used{.reads = aliases(vector.reads, stored), .writes = aliases(vector.writes, stored)};
    channels.push_back({{.writes = stored}, used, true});
  }
  return channels;
}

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
  Block sets;
  Block waits;
  for (int i = 0; i < channel.lead; ++i) {
    append(sets, set_on(other_core(channel.first), channel.free, false, false, span));
    waits.push_back(wait_on(channel.first, channel.free, span));
  }
  Block result{when(is_first, std::move(sets), span)};
  append(result, body);
  result.push_back(when(is_last, std::move(waits), span));
  return result;
}

class RoundMaker {
 public:
  RoundMaker(const Kernel& kernel, Channel channel) : kernel_(kernel), cores_(kernel), channel_(std::move(channel)) {}

  Block run(const Job& job) {
    std::optional<Core> first;
    visit(kernel_.body, [&](const Stmt& stmt) {
      if (!first && is_access(stmt)) first = core_of(stmt);
    });
    channel_.first = first.value_or(Core::Cube);
    Block body = make_rounds(kernel_.body, false);
    if (rounds_ == 1 && channel_.is_within_blocks) {
      // `free` then orders nothing, and only bounds the count of `ready`.
      channel_.lead = 2;
      rounds_ = 0;
      body = make_rounds(kernel_.body, false);
    }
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

  /// Scalar code that every core could run is the vector cores', or the kernel has been refused.
  [[nodiscard]] Core core_of(const Stmt& stmt) const { return cores_.core_of(stmt).value_or(Core::Vector); }
  [[nodiscard]] const Effects& watched(Core core) const { return core == Core::Cube ? channel_.cube : channel_.vector; }

  [[nodiscard]] bool is_access(const Stmt& stmt) const {
    const Effects effects = own_effects(stmt);
    const Effects& own = watched(core_of(stmt));
    return intersect(effects.reads, own.reads) || intersect(effects.writes, own.writes);
  }

  [[nodiscard]] bool uses_channel(const Stmt& stmt, Core core) const {
    return any_of({stmt}, [&](const Stmt& inner) { return core_of(inner) == core && is_access(inner); });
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
      const Core core = turn ? other_core(turn->core) : channel_.first;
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
      if (channel_.lead > 1 && turn->core != channel_.first) continue;
      turn->has_written |= intersect(effects.writes, watched(turn->core).writes);
      turn->has_read |= intersect(effects.reads, watched(turn->core).reads);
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

/// Each core runs many blocks, so neither kind may get so far ahead that the program's own flags overflow.
Block keep_in_step(const Kernel& kernel, const Job& job) {
  const std::vector<int> ids = unused_flags(kernel, job);
  int sets = 0;
  for (const Step& step : steps_of(kernel, job)) {
    const auto* signal = as<Signal>(step.stmt);
    if (signal != nullptr && signal->kind == Signal::Kind::SetCross) sets += step.is_in_loop ? kMaxPendingSets : 1;
  }
  const Span& span = kernel.span;
  const Channel channel{.ready = ids[0], .free = ids[1]};
  Block body{wait_on(Core::Cube, channel.free, span)};
  append(body, set_on(Core::Cube, channel.ready, false, false, span));
  body.push_back(wait_on(Core::Vector, channel.ready, span));
  // Two blocks may overlap if the sets of both can be counted.
  const bool overlaps = 2 * sets <= kMaxPendingSets;
  if (!overlaps) append(body, kernel.body);
  append(body, set_on(Core::Vector, channel.free, false, false, span));
  if (overlaps) append(body, kernel.body);
  return open_and_close(body, channel, kernel, job);
}

void refuse_shared_scalars(const Block& cube_program, const BufferSet& shared) {
  for (const Stmt& stmt : cube_program) {
    // There, a parallel loop is a move of a whole tile.
    if (as<Parallel>(stmt) != nullptr) continue;
    const auto check = [&](const Buffer& buffer) {
      if (!shared.contains(buffer)) return;
      refuse(stmt->span,
             "the cube core takes single elements of '{}', which it shares with the vector cores; order them with "
             "T.set_cross_flag and T.wait_cross_flag, or use two kernels",
             buffer->name);
    };
    for_each_expr(stmt, [&](const Expr& expr) { std::ranges::for_each(effects_of(expr).reads, check); });
    for_each_block(stmt, [&](const Block& body) { refuse_shared_scalars(body, shared); });
  }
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
  std::vector<Channel> channels = find_channels(programs, job.function);
  if (channels.empty()) return kernel;
  refuse_shared_scalars(programs.cube, programs.shared());
  const std::vector<int> ids = unused_flags(kernel, job);
  // With too few flags, several buffers change hands together.
  for (const size_t most = ids.size() / 2; channels.size() > most; channels.pop_back()) {
    Channel& merged = channels[(channels.size() - 1) % most];
    merged.cube.add(channels.back().cube);
    merged.vector.add(channels.back().vector);
    merged.is_within_blocks &= channels.back().is_within_blocks;
  }
  for (size_t i = 0; i < channels.size(); ++i) {
    channels[i].ready = ids[2 * i];
    channels[i].free = ids[2 * i + 1];
    result.body = RoundMaker(result, channels[i]).run(job);
  }
  refuse_divergent_rounds(result, ids);
  return result;
}

}  // namespace tw::ascend
