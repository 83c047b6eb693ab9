#include <string_view>
#include <system_error>
#include <thread>

#include "ascend_host/machine.h"

namespace ascend_host {
namespace {

constexpr int64_t kMostBlocks = 65535;
constexpr int kWaitsListed = 6;
constexpr const char* kTypeNotStated = "the kernel's first statement must be KERNEL_TASK_TYPE_DEFAULT";

thread_local Core* current_core = nullptr;
thread_local std::optional<KernelMetaType> announced_type;

struct Body {
  void (*run)(const void*);
  const void* closure;
};

std::unique_ptr<Core> make_core(Launch& launch, int index) {
  return std::unique_ptr<Core>(new Core{launch, launch.identity_of(index), index});
}

void record_fault(Launch& launch, const Fault& fault) {
  if (!launch.fault) launch.fault = fault;
}

void run_core(Core& core, Body body) {
  current_core = &core;
  try {
    body.run(body.closure);
    check_flags_at_exit(core);
    check_cache_at_exit(core);
    require(core.atomic_site, core.atomic == Atomic::None, "atomic stores are left on at exit");
  } catch (const Fault& fault) {
    record_fault(core.launch, fault);
  }
  current_core = nullptr;
  core.finished = true;
  core.banks = {};
  core.timeline.report(core.launch.statistics);
}

Fault deadlock(const Launch& launch) {
  std::string text = "deadlock: every core that has not finished waits for a cross-core flag";
  int waits = 0;
  for (const auto& core : launch.cores) {
    if (core->finished || ++waits > kWaitsListed) continue;
    text += fmt::format("\n  {} waits for flag {} in {}", launch.name_of_core(core->index), core->waiting->id,
                        describe(core->waiting->site));
  }
  if (waits > kWaitsListed) text += fmt::format("\n  and {} more", waits - kWaitsListed);
  return Fault(text);
}

/// The first core that can go on. After a fault each one can, in order to unwind.
Core* next_core(Launch& launch) {
  Core* blocked = nullptr;
  for (const auto& core : launch.cores) {
    if (core->finished) continue;
    if (launch.fault || !core->waiting || !core->cross[core->waiting->id].arrived.empty()) return core.get();
    blocked = core.get();
  }
  if (blocked) launch.fault = deadlock(launch);
  return blocked;
}

void pass_turn(Launch& launch) {
  const std::lock_guard lock(launch.mutex);
  launch.running = next_core(launch);
  if (launch.running) launch.running->turn.notify_one();
}

void await_turn(Core& core) {
  std::unique_lock lock(core.launch.mutex);
  core.turn.wait(lock, [&] { return core.launch.running == &core; });
}

void run_together(Launch& launch, int cores, Body body) {
  for (int index = 0; index < cores; ++index) {
    launch.cores.push_back(make_core(launch, index));
    launch.cores.back()->known_elsewhere.resize(static_cast<size_t>(cores) * PIPE_ALL);
  }
  std::vector<std::thread> threads;
  for (const auto& core : launch.cores) {
    try {
      threads.emplace_back([&launch, &core, body] {
        await_turn(*core);
        if (!launch.fault) run_core(*core, body);
        core->finished = true;
        pass_turn(launch);
      });
    } catch (const std::system_error& error) {
      record_fault(launch, Fault{fmt::format("cannot start a thread for each core: {}", error.what())});
      core->finished = true;
    }
  }
  pass_turn(launch);
  for (std::thread& thread : threads) thread.join();
  if (launch.fault) return;
  for (const auto& core : launch.cores) check_cross_flags_at_exit(*core);
}

void run_launch(Launch& launch, Body body) {
  announced_type.reset();
  body.run(body.closure);
  if (!announced_type) throw Fault{kTypeNotStated};
  const KernelMetaType type = *announced_type;
  constexpr int kVectorCores[] = {1, 0, 1, 0, 1, 2};
  launch.vector_cores = kVectorCores[type];
  launch.cube_cores = type != KERNEL_TYPE_AIV_ONLY && type != KERNEL_TYPE_MIX_AIV_1_0;
  launch.is_mixed = type != KERNEL_TYPE_AIV_ONLY && type != KERNEL_TYPE_AIC_ONLY;
  const int64_t most = launch.is_mixed ? physical_cores() * (launch.cube_cores ? 1 : 2) : kMostBlocks;
  if (launch.blocks < 1 || launch.blocks > most) {
    throw Fault{fmt::format("the launch has {} blocks, but a kernel of this type takes 1..{}", launch.blocks, most)};
  }
  const int cores = static_cast<int>(launch.blocks) * (launch.cube_cores + launch.vector_cores);
  if (launch.is_mixed) return run_together(launch, cores, body);
  for (int index = 0; index < cores && !launch.fault; ++index) run_core(*make_core(launch, index), body);
}

}  // namespace

Identity Launch::identity_of(int core) const {
  const int seat = core % (cube_cores + vector_cores);
  const bool is_cube = seat < cube_cores;
  return {is_cube, core / (cube_cores + vector_cores), blocks, is_cube ? 0 : seat - cube_cores,
          is_cube ? 1 : vector_cores};
}

std::string Launch::name_of_core(int core) const {
  const Identity who = identity_of(core);
  if (who.sub_blocks > 1) return fmt::format("vector core {} of block {}", who.sub_block, who.block);
  return fmt::format("the {} core of block {}", who.is_cube ? "cube" : "vector", who.block);
}

Core& this_core() {
  if (!current_core) throw Fault{kTypeNotStated};
  return *current_core;
}

const Identity& identity() { return this_core().identity; }

bool announce(KernelMetaType type) {
  announced_type = type;
  return current_core == nullptr;
}

void yield(Core& core) {
  pass_turn(core.launch);
  await_turn(core);
  if (core.launch.fault) throw Fault(*core.launch.fault);
}

std::string describe(const Site& site) {
  const std::string_view path = site.file;
  return fmt::format("{} ({}:{})", site.function, path.substr(path.rfind('/') + 1), site.line);
}

void fail(const Site& site, const std::string& text) {
  const Core& core = this_core();
  throw Fault{fmt::format("{} on {}: {}", describe(site), core.launch.name_of_core(core.index), text)};
}

void launch(const char* name, int64_t blocks, void (*run)(const void*), const void* closure) {
  Launch launch;
  launch.blocks = blocks;
  launch.allocations = registered_allocations();
  try {
    run_launch(launch, {run, closure});
  } catch (const Fault& fault) {
    record_fault(launch, fault);
  }
  if (launch.fault) launch.fault = Fault(fmt::format("kernel {}: {}", name, launch.fault->what()));
  report_launch(std::move(launch.fault), std::move(launch.statistics));
}

}  // namespace ascend_host
