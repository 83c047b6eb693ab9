#include <algorithm>
#include <deque>

#include "targets/gpu/build.h"
#include "targets/gpu/ring.h"
#include "targets/gpu/threads.h"
#include "targets/gpu/tma.h"

namespace tw::gpu {
namespace {

/// Changes to statements that are known by identity.
struct Edit {
  Block before;
  std::optional<Block> instead;
  Block after;
  /// Follows `after`.
  Block last;
};

using Edits = std::unordered_map<Stmt, Edit>;

Block edited(const Block& block, const Edits& edits) {
  Block result;
  for (const Stmt& stmt : block) {
    const auto found = edits.find(stmt);
    const Edit edit = found != edits.end() ? found->second : Edit{};
    append(result, edit.before);
    append(result, edit.instead ? *edit.instead
                                : Block{map_blocks(stmt, [&](const Block& inner) { return edited(inner, edits); })});
    append(result, edit.after);
    append(result, edit.last);
  }
  return result;
}

bool is_product(const Stmt& stmt) { return as<Gemm>(stmt) != nullptr; }

Block products_in(Block block) {
  std::erase_if(block, std::not_fn(is_product));
  return block;
}

/// The first block, this one or one under its branches, that holds a product.
Block block_of_products(const Block& block) {
  if (!products_in(block).empty()) return block;
  Block found;
  for (const Stmt& stmt : block) {
    if (as<If>(stmt) == nullptr) continue;
    for_each_block(stmt, [&](const Block& branch) { found = found.empty() ? block_of_products(branch) : found; });
  }
  return found;
}

class Specializer {
 public:
  Specializer(Lowering& lowering, const RolePlan& roles)
      : lowering_(lowering), kernel_(lowering.kernel), roles_(roles), consumers_(lowering.plan.threads) {
    for (const Channel& channel : roles.channels) rings_.emplace_back(lowering, channel);
    busy_producer_ =
        std::any_of(rings_.begin(), rings_.end(), [](const Ring& ring) { return !ring.channel.uses_tma(); });
  }

  void run() {
    RegisterSplit registers = split_registers(consumers_, roles_.blocks_per_multiprocessor, busy_producer_);
    if (registers.consumer <= registers.launch) registers = {};
    const Stmt producer =
        make_stmt(Role{"producer", consumers_, kWarpGroup, registers.producer, producer_body()}, kernel_.span);
    const Stmt consumer =
        make_stmt(Role{"consumers", 0, consumers_, registers.consumer, consumer_body()}, kernel_.span);

    Block body;
    Block setup;
    for (const Ring& ring : rings_) {
      append(body, ring.allocations());
      setup.push_back(ring.initialize());
    }
    setup.push_back(instruction(Opcode::FenceMbarrierInit));
    const bool is_cluster = kernel_.launch.cluster > 1;
    append(body, {when(is_leader(), setup, kernel_.span),
                  is_cluster ? instruction(Opcode::ClusterSync) : make_stmt(Barrier{}), producer, consumer});
    // A block must outlive its partner's last arrival on its barriers.
    if (is_cluster) body.push_back(instruction(Opcode::ClusterSync));
    kernel_.body = body;
    kernel_.threads = consumers_ + kWarpGroup;
    kernel_.launch.blocks_per_multiprocessor = roles_.blocks_per_multiprocessor;
  }

 private:
  [[nodiscard]] Expr is_leader() const { return eq(kernel_.thread, consumers_); }

  [[nodiscard]] Block with_cursors(const Block& block) const {
    Block result;
    for (const Ring& ring : rings_) append(result, ring.open_cursor());
    append(result, block);
    return result;
  }

  Block producer_body() {
    std::unordered_map<Stmt, const Ring*> ring_of;
    StmtSet loads;
    for (const Ring& ring : rings_) {
      for (const Feed& feed : ring.channel.feeds) {
        for (const Episode& episode : feed.episodes) ring_of[*loads.insert(episode.load).first] = &ring;
      }
    }
    // Loads come in program order, so a channel's episode starts and ends with every so many of its loads.
    std::unordered_map<const Ring*, size_t> seen;
    const Block body = rewrite_with_facts(slice(kernel_.body, loads), lowering_.facts(),
                                          [&](const Stmt& stmt, const Facts& facts) -> std::optional<Block> {
                                            if (!loads.contains(stmt)) return std::nullopt;
                                            const Ring& ring = *ring_of.at(stmt);
                                            const size_t feeds = ring.channel.feeds.size();
                                            const size_t number = seen[&ring]++ % feeds;
                                            Block result = number == 0 ? ring.claim() : Block{};
                                            append(result, issue(ring, stmt, facts));
                                            if (busy_producer_ && ring.channel.uses_tma())
                                              result = {when(is_leader(), result, stmt->span)};
                                            if (number + 1 == feeds) {
                                              append(result, ring.publish());
                                              append(result, ring.advance());
                                            }
                                            return result;
                                          });
    return busy_producer_ ? with_cursors(body) : Block{when(is_leader(), with_cursors(body), kernel_.span)};
  }

  Block issue(const Ring& ring, const Stmt& load, const Facts& facts) {
    if (!ring.channel.uses_tma()) return ring.at_stage(as_asynchronous_loops(lowering_, load, facts));
    const Copy& copy = *as<Copy>(load);
    const Buffer& tile = copy.destination.buffer;
    const Expr rank = ring.channel.multicast.contains(tile) ? kernel_.block_vars[0] % kernel_.launch.cluster : Expr();
    return tma_load(lowering_, copy, ring.stages_of(tile), ring.stage(), ring.full_barrier(), rank, load->span);
  }

  Block consumer_body() {
    Edits edits;
    visit(kernel_.body, [&](const Stmt& stmt) {
      if (as<For>(stmt) != nullptr) keep_batch_in_flight(stmt, edits);
    });
    for (const Ring& ring : rings_) {
      for (const Feed& feed : ring.channel.feeds) {
        for (const Episode& episode : feed.episodes) edits[episode.load].instead = Block{};
      }
      for (const Episode& episode : ring.channel.episodes()) {
        append(edits[episode.first_use].before, ring.await());
        if (deferred_.contains(episode.load)) continue;
        append(edits[episode.last_use].after, ring.release(ring.stage()));
        append(edits[episode.last_use].after, ring.advance());
      }
    }
    Block body = edited(kernel_.body, edits);
    for (const Ring& ring : rings_) body = ring.at_stage(body);
    return with_cursors(body);
  }

  /// The block of the loop that holds its products, if they can stay in flight from one step into the next: they are
  /// wgmma on shared operands, and nothing else in the loop touches an accumulator or changes an operand. Otherwise
  /// empty.
  [[nodiscard]] Block streaming_block(const For& loop) const {
    const Block home = block_of_products(loop.body);
    StmtSet expected;
    for (const Ring& ring : rings_) {
      for (const Feed& feed : ring.channel.feeds) {
        const StmtSet loads = feed.loads();
        const auto here =
            std::count_if(home.begin(), home.end(), [&](const Stmt& stmt) { return loads.contains(stmt); });
        if (here == 1 && ring.channel.stages > 1)
          expected.insert(*std::find_first_of(home.begin(), home.end(), loads.begin(), loads.end()));
      }
    }
    const Block products = products_in(home);
    expected.insert(products.begin(), products.end());
    const Block rest = rewrite(
        loop.body, [&](const Stmt& stmt) { return expected.contains(stmt) ? std::optional(Block{}) : std::nullopt; });
    const Effects others = effects_of(rest);
    const bool streams = std::all_of(products.begin(), products.end(), [&](const Stmt& stmt) {
      const Gemm& gemm = *as<Gemm>(stmt);
      return lowering_.plan.is_wgmma(gemm) && gemm.a.buffer->scope == Scope::Shared && !others.touches(gemm.c.buffer) &&
             !others.writes.contains(gemm.a.buffer) && !others.writes.contains(gemm.b.buffer) &&
             !is_allocated_in(rest, gemm);
    });
    return streams && !any_of(rest, is_product) && !jumps_out(loop.body) ? home : Block{};
  }

  static bool is_allocated_in(const Block& block, const Gemm& gemm) {
    return any_of(block, [&](const Stmt& stmt) {
      return as<Allocate>(stmt) != nullptr && as<Allocate>(stmt)->buffer == gemm.c.buffer;
    });
  }

  /// Each step then waits only for the step before it, and so hands back that step's stages in place of its own.
  void keep_batch_in_flight(const Stmt& loop, Edits& edits) {
    const Block home = streaming_block(*as<For>(loop));
    const Block products = products_in(home);
    if (products.empty()) return;
    const Span& span = loop->span;
    lowering_.context.note(span, "gemm", "each step's products stay in flight while the next step starts");
    Edit& around = edits[loop];
    around.after.push_back(instruction(Opcode::WgmmaWait, {integer(0)}, span));
    for (const Stmt& product : products) {
      Gemm issued = *as<Gemm>(product);
      issued.asynchronous = true;
      edits[product].instead = Block{make_stmt(issued, product->span)};
      around.after.push_back(
          instruction(Opcode::PinRegisters, {place(issued.c.buffer, {integer(0), integer(0)})}, span));
    }
    Block& retire = edits[products.back()].after;
    retire.push_back(instruction(Opcode::WgmmaWait, {integer(static_cast<int64_t>(products.size()))}, span));

    const Effects operands = effects_of(products);
    for (const Ring& ring : rings_) {
      const bool is_operand = std::any_of(ring.channel.feeds.begin(), ring.channel.feeds.end(),
                                          [&](const Feed& feed) { return operands.touches(feed.tile); });
      for (const Episode& episode : ring.channel.episodes()) {
        if (episode.loop != loop || !is_operand) continue;
        deferred_.insert(episode.load);
        const Buffer held = make_tile("held_stage", DType::I32, Scope::Local, {1}, span);
        const Expr previous = element(held, 0);
        const Stmt release = when(le(0, load(previous)), ring.release(load(previous)), span);
        append(around.before, {allocate(held), store(previous, integer(-1), span)});
        retire.push_back(release);
        Block& move_on = edits[home.back()].last;
        move_on.push_back(store(previous, ring.stage(), span));
        append(move_on, ring.advance());
        around.after.push_back(release);
      }
    }
  }

  Lowering& lowering_;
  Kernel& kernel_;
  const RolePlan& roles_;
  int consumers_;
  std::deque<Ring> rings_;
  /// Some channel is filled by the producer's threads, so all of them run.
  bool busy_producer_ = false;
  /// The loads of episodes whose stage is handed back one step late.
  StmtSet deferred_;
};

}  // namespace

void specialize_warps(Lowering& lowering, const RolePlan& roles) { Specializer(lowering, roles).run(); }

}  // namespace tw::gpu
