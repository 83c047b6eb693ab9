#include "targets/cuda/barriers.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/cuda/expressions.h"
#include "targets/cuda/ptx.h"

namespace tw::cuda {
namespace {

/// A bit for each id that the program may name, and for 0, which is the block's.
uint32_t named_ids(const Block& body, const Facts& facts) {
  uint32_t ids = 1;
  const auto is_named = [](const Stmt& stmt) { return as<Barrier>(stmt) != nullptr && as<Barrier>(stmt)->id; };
  if (!any_of(body, is_named)) return ids;
  visit_with_facts(body, facts, [&](const Stmt& stmt, const Facts& here) {
    if (!is_named(stmt)) return;
    const Interval range = here.range(as<Barrier>(stmt)->id);
    for (int id = 0; id < kBarrierIds; ++id) ids |= range.low <= id && id <= range.high ? 1U << id : 0;
  });
  return ids;
}

/// The driver gives each cooperative launch a counter, in a workspace whose address is in two environment registers.
/// The blocks' arrivals add up to 2^31, so each barrier flips the top bit and leaves the rest as it found it.
Helper grid_arrive_and_wait() {
  return {"void", "", R"(u32 high, low, before, now;
asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
const u64 counter = ((u64(high) << 32) | low) + 4;
const u32 blocks = gridDim.x * gridDim.y * gridDim.z;
const u32 share = (blockIdx.x | blockIdx.y | blockIdx.z) == 0 ? 0x80000001u - blocks : 1;
asm volatile("atom.release.gpu.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(share) : "memory");
do {
  asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
} while (int(now ^ before) >= 0);)"};
}

}  // namespace

int Barriers::id_of(const Team& team) {
  if (const auto found = ids_.find(team); found != ids_.end()) return found->second;
  if (taken_ == 0) taken_ = named_ids(writer_.kernel.body, kernel_facts_);
  const int id = std::countr_one(taken_);
  if (id >= kBarrierIds) {
    refuse(
        writer_.span,
        "threads {} to {} need a barrier of their own, but all {} are in use; name fewer in T.sync_threads, with ids "
        "whose range is plain to see",
        team.first, team.first + team.count - 1, kBarrierIds);
  }
  taken_ |= 1U << id;
  return ids_[team] = id;
}

void Barriers::write(const Team& team, const Barrier& barrier) {
  const int threads = writer_.kernel.threads;
  const int end = team.first + team.count;
  if (barrier.id) {
    PtxCall ptx(writer_);
    const std::string id = ptx.value("id", barrier.id);
    ptx.write("named_barrier", fmt::format("barrier.sync {}, {};", id, ptx.value("threads", barrier.count)));
  } else if (team.count == threads) {
    writer_.line("__syncthreads();");
  } else if (team.first / gpu::kWarp == (end - 1) / gpu::kWarp) {
    writer_.line("__syncwarp({:#x}u);", ((uint64_t{1} << team.count) - 1) << team.first % gpu::kWarp);
  } else if (team.first % gpu::kWarp == 0 && (end % gpu::kWarp == 0 || end == threads)) {
    writer_.ptx(fmt::format("bar.sync {}, {}", id_of(team), round_up(team.count, gpu::kWarp)));
  } else {
    refuse(writer_.span, "threads {} to {} need a barrier, which must cover whole warps; use multiples of 32",
           team.first, end - 1);
  }
}

void Barriers::write_grid_barrier(const Team& team) {
  write(team, {});
  writer_.guarded(eq(writer_.kernel.thread, team.first), [&] {
    writer_.statement(call(writer_.unit.helper("grid_arrive_and_wait", grid_arrive_and_wait), {}));
  });
  write(team, {});
}

}  // namespace tw::cuda
