#include "driver/tuning/entrants.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>
#include <unordered_map>

#include "driver/cached_variant.h"
#include "runtime/thread_pool.h"
#include "support/error.h"
#include "support/join.h"
#include "targets/host/interface.h"

namespace tw::driver {
namespace {

constexpr std::string_view kSpillTopic = "spill";

/// Runs `work` on each item, on all cores, while this thread shows the progress and polls.
void run_stage(const Sweep& sweep, std::string_view stage, const std::vector<size_t>& items,
               const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::atomic<size_t> done = 0;
  const auto take_items = [&] {
    for (size_t index = 0; (index = next++) < items.size(); ++done) work(items[index]);
  };
  std::vector<std::future<void>> threads(std::min<size_t>(items.size(), runtime::thread_count()));
  try {
    for (auto& thread : threads) thread = std::async(std::launch::async, take_items);
    for (auto& thread : threads) {
      do {
        if (sweep.show_progress) sweep.show_progress(stage, done, items.size());
        if (sweep.poll) sweep.poll();
      } while (thread.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready);
      thread.get();
    }
  } catch (...) {
    next = items.size();
    throw;
  }
}

class Preparation {
 public:
  Preparation(const Sweep& sweep, const std::map<size_t, Workload>& workloads, std::function<void()> simulator_poll)
      : sweep_(sweep),
        workloads_(workloads),
        simulator_poll_(std::move(simulator_poll)),
        entrants_(sweep.candidates.size()),
        functions_(sweep.candidates.size()) {}

  std::vector<Entrant> run() && {
    std::vector<size_t> all(entrants_.size());
    std::iota(all.begin(), all.end(), 0);
    for_each("lowering", all, &Preparation::lower);
    set_twins_aside();
    set_spills_aside();
    if (sweep_.target.kind == Target::Kind::Cuda) for_each("compiling", remaining(), &Preparation::assemble);
    return std::move(entrants_);
  }

 private:
  void for_each(std::string_view stage, const std::vector<size_t>& items, void (Preparation::*step)(size_t)) {
    run_stage(sweep_, stage, items, [&](size_t index) {
      try {
        (this->*step)(index);
      } catch (const InternalError& error) {
        set_aside(index, Outcome::Failed, error.what());
      } catch (const std::exception& error) {
        set_aside(index, Outcome::Refused, error.what());
      }
    });
  }

  void set_aside(size_t index, Outcome outcome, std::string detail) {
    entrants_[index].trial = {.outcome = outcome, .detail = std::move(detail)};
    entrants_[index].variant.reset();
  }

  [[nodiscard]] std::vector<size_t> remaining() const {
    std::vector<size_t> indices;
    for (size_t index = 0; index < entrants_.size(); ++index) {
      if (entrants_[index].variant) indices.push_back(index);
    }
    return indices;
  }

  [[nodiscard]] Variant compile(const std::function<Variant()>& step) const {
    return sweep_.run_compile ? sweep_.run_compile(step) : step();
  }

  /// Makes the variant that a call with the workload's sizes would run. On the CPU that includes its machine code.
  void lower(size_t index) {
    const Candidate& candidate = sweep_.candidates[index];
    if (!candidate.refusal.empty()) return set_aside(index, Outcome::Refused, candidate.refusal);
    const Target& target = sweep_.target;
    Entrant& entrant = entrants_[index];
    entrant.signature = host::signature_of(candidate.function, target.memory());
    runtime::Call call(entrant.signature);
    give_arguments(call, workloads_.at(candidate.workload).arguments);
    const Function& function = functions_[index] =
        host::variant_of(candidate.function, entrant.signature, call.conditions());

    Settings settings = candidate.settings;
    settings.simulator_hooks = {.print = [](std::string_view) {}, .poll = simulator_poll_};
    entrant.variant = compile([&] {
      return target.kind == Target::Kind::Cuda ? compile_variant(function, target, settings, Goal::Source)
                                               : cached_variant(function, entrant.signature, target, settings);
    });
  }

  void assemble(size_t index) {
    Entrant& entrant = entrants_[index];
    entrant.variant = compile([&] {
      return cached_variant(functions_[index], entrant.signature, sweep_.target, sweep_.candidates[index].settings);
    });
  }

  void set_twins_aside() {
    std::unordered_map<std::string, size_t> first_with;
    for (const size_t index : remaining()) {
      const Candidate& candidate = sweep_.candidates[index];
      Entrant& entrant = entrants_[index];
      runtime::Artifact artifact = artifact_of(*entrant.variant, entrant.signature, sweep_.target);
      artifact.code = entrant.variant->source;
      const std::string flags = join(candidate.settings.cuda_flags, std::string(1, '\0'), std::identity());
      const auto [first, is_new] =
          first_with.emplace(fmt::format("{} {}{}", candidate.workload, encode(artifact), flags), index);
      if (is_new) continue;
      entrant.twin = first->second;
      set_aside(index, Outcome::Duplicate, "its code is that of " + sweep_.candidates[first->second].label);
    }
  }

  void set_spills_aside() {
    const auto spill_of = [&](size_t index) {
      const std::vector<Note>& notes = entrants_[index].variant->notes;
      const auto found = std::ranges::find(notes, kSpillTopic, &Note::topic);
      return found == notes.end() ? nullptr : &*found;
    };
    const std::vector<size_t> indices = remaining();
    if (std::ranges::all_of(indices, spill_of)) return;
    for (const size_t index : indices) {
      if (const Note* spill = spill_of(index)) set_aside(index, Outcome::Pruned, spill->text);
    }
  }

  const Sweep& sweep_;
  const std::map<size_t, Workload>& workloads_;
  std::function<void()> simulator_poll_;
  std::vector<Entrant> entrants_;
  /// With their assumptions.
  std::vector<Function> functions_;
};

}  // namespace

std::vector<Entrant> compile_entrants(const Sweep& sweep, const std::map<size_t, Workload>& workloads,
                                      const std::function<void()>& simulator_poll) {
  return Preparation(sweep, workloads, simulator_poll).run();
}

}  // namespace tw::driver
