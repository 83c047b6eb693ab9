#include "targets/ascend/sync/flags.h"

#include <algorithm>

#include "support/error.h"

namespace tw::ascend {
namespace {

using FlagKind = PipeFlag::Kind;

/// The gaps between nodes in which a flag may be raised. Gap `n` is before node `n`.
Interval lifetime_of(const Outline& outline, const PipeFlag& flag) {
  if (flag.kind == FlagKind::Token) return {flag.scope, outline[flag.scope].last + 1};
  return {flag.kind == FlagKind::Forward ? outline[flag.set_after].last + 1 : flag.wait_before, flag.wait_before};
}

bool are_raised_together(const Outline& outline, const PipeFlag& a, const PipeFlag& b) {
  if (a.kind == FlagKind::Immediate && b.kind == FlagKind::Immediate) return false;
  const Interval first = lifetime_of(outline, a);
  const Interval second = lifetime_of(outline, b);
  return first.low <= second.high && second.low <= first.high;
}

/// The rotation of the tokens that let the source of a forward flag run ahead.
Rotation lead_of(const Outline& outline, const PipeFlags& flags, const PipeFlag& forward) {
  Rotation lead;
  const auto rank = [](const Rotation& rotation) { return std::pair(rotation.loop, rotation.period); };
  for (const PipeFlag& token : flags) {
    if (token.kind != FlagKind::Token || token.rotation.period == 1 || token.to != forward.from) continue;
    const bool is_around = outline.contains(token.rotation.loop, outline[forward.wait_before].parent);
    if (is_around && rank(token.rotation) > rank(lead)) lead = token.rotation;
  }
  return lead;
}

bool fit_ids(const Outline& outline, const std::vector<PipeFlag*>& flags, bool may_share) {
  for (auto next = flags.begin(); next != flags.end(); ++next) {
    PipeFlag& flag = **next;
    const auto clashes = [&](const PipeFlag* other) {
      return flag.id < other->id + other->rotation.period && other->id < flag.id + flag.rotation.period &&
             (!may_share || are_raised_together(outline, flag, *other));
    };
    flag.id = 0;
    while (std::any_of(flags.begin(), next, clashes)) ++flag.id;
    if (flag.id + flag.rotation.period > kEventIds) return false;
  }
  return true;
}

/// Replaces the two closest flags of that kind that one can stand for.
bool merge_closest(const Outline& outline, PipeFlags& flags, const PipeFlag& sample, FlagKind kind) {
  std::optional<std::pair<size_t, size_t>> best;
  int least = INT32_MAX;
  for (size_t j = 0; j < flags.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      const PipeFlag& a = flags[i];
      const PipeFlag& b = flags[j];
      if (a.kind != kind || b.kind != kind || !a.has_event_of(sample) || !b.has_event_of(sample)) continue;
      if (!outline.are_siblings(a.wait_before, b.wait_before) || !are_raised_together(outline, a, b)) continue;
      if (kind == FlagKind::Token && (a.rotation != b.rotation || a.scope != b.scope)) continue;
      const int distance = std::abs(a.set_after - b.set_after) + std::abs(a.wait_before - b.wait_before);
      if (distance >= least) continue;
      least = distance;
      best = {i, j};
    }
  }
  if (!best) return false;
  PipeFlag& kept = flags[best->first];
  kept.set_after = std::max(kept.set_after, flags[best->second].set_after);
  kept.wait_before = std::min(kept.wait_before, flags[best->second].wait_before);
  flags.erase(flags.begin() + best->second);
  return true;
}

class SignalWriter {
 public:
  SignalWriter(const Outline& outline, const PipeFlags& flags)
      : outline_(outline), flags_(flags), plan_(outline, flags) {}

  [[nodiscard]] Stmt write(int node) const {
    size_t branch = 0;
    return map_blocks(outline_[node].stmt, [&](const Block& /*old*/) {
      Block block;
      for (const int child : outline_[node].blocks[branch++]) {
        const Span& span = outline_[child].stmt->span;
        for (const FlagSignal& signal : plan_.before[child]) block.push_back(make_stmt(write(signal), span));
        block.push_back(write(child));
        for (const FlagSignal& signal : plan_.after[child]) block.push_back(make_stmt(write(signal), span));
      }
      return block;
    });
  }

 private:
  [[nodiscard]] Signal write(const FlagSignal& signal) const {
    const PipeFlag& flag = flags_[signal.flag];
    if (signal.kind == Signal::Kind::Drain) return {signal.kind, flag.from, flag.from, {}};
    Expr slot = integer(std::max(signal.slot, 0));
    if (signal.slot == FlagSignal::kCurrentSlot && flag.rotation.period > 1) {
      const For& loop = *as<For>(outline_[flag.rotation.loop].stmt);
      slot = cast(DType::I32, (loop.var - loop.begin) % flag.rotation.period);
    }
    return {signal.kind, flag.from, flag.to, slot + flag.id};
  }

  const Outline& outline_;
  const PipeFlags& flags_;
  SignalPlan plan_;
};

}  // namespace

SignalPlan::SignalPlan(const Outline& outline, const PipeFlags& flags) : before(outline.size()), after(outline.size()) {
  using Kind = Signal::Kind;
  const auto for_each = [&](FlagKind kind, const auto& action) {
    for (size_t f = 0; f < flags.size(); ++f) {
      if (flags[f].kind == kind) action(flags[f], f);
    }
  };
  const auto close_at_jumps = [&](const PipeFlag& flag, int first, int last, FlagSignal signal) {
    for (int node = first; node <= last; ++node) {
      const Stmt& stmt = outline[node].stmt;
      if (as<Break>(stmt) == nullptr && as<Continue>(stmt) == nullptr) continue;
      if (outline[node].loops == outline[flag.wait_before].loops) before[node].push_back(signal);
    }
  };
  // In each gap, sets come before waits.
  for_each(FlagKind::Token, [&](const PipeFlag& flag, size_t f) {
    for (int slot = 0; slot < flag.rotation.period; ++slot) before[flag.scope].push_back({Kind::Set, f, slot});
    after[flag.set_after].push_back({Kind::Set, f});
    close_at_jumps(flag, flag.wait_before, outline[flag.set_after].last, {Kind::Set, f});
  });
  for_each(FlagKind::Forward, [&](const PipeFlag& flag, size_t f) {
    after[flag.set_after].push_back({Kind::Set, f});
    before[flag.wait_before].push_back({Kind::Wait, f});
    close_at_jumps(flag, outline[flag.set_after].last + 1, flag.wait_before - 1, {Kind::Wait, f});
  });
  for_each(FlagKind::Token, [&](const PipeFlag& flag, size_t f) {
    before[flag.wait_before].push_back({Kind::Wait, f});
    for (int slot = 0; slot < flag.rotation.period; ++slot) after[flag.scope].push_back({Kind::Wait, f, slot});
  });
  for_each(FlagKind::Immediate, [&](const PipeFlag& flag, size_t f) {
    before[flag.wait_before].push_back({Kind::Set, f});
    before[flag.wait_before].push_back({Kind::Wait, f});
  });
  for_each(FlagKind::Barrier,
           [&](const PipeFlag& flag, size_t f) { before[flag.wait_before].push_back({Kind::Drain, f}); });
  for_each(FlagKind::TrailingBarrier,
           [&](const PipeFlag& flag, size_t f) { after[flag.set_after].push_back({Kind::Drain, f}); });
}

bool assign_ids(const Outline& outline, PipeFlags& flags, const PipeFlag& sample) {
  std::vector<PipeFlag*> own;
  for (PipeFlag& flag : flags) {
    if (flag.has_event_of(sample)) own.push_back(&flag);
  }
  std::ranges::stable_sort(own, {}, [&](const PipeFlag* flag) { return lifetime_of(outline, *flag).low; });
  // While ids last, a pipe that runs ahead sets another one in each step, and no two flags have the same.
  for (const bool rotates : {true, false}) {
    for (PipeFlag* flag : own) {
      if (flag->kind == FlagKind::Forward) flag->rotation = rotates ? lead_of(outline, flags, *flag) : Rotation{};
    }
    if (fit_ids(outline, own, false) || fit_ids(outline, own, true)) return true;
  }
  return false;
}

void economize_ids(const Outline& outline, PipeFlags& flags, const PipeFlag& sample) {
  if (merge_closest(outline, flags, sample, FlagKind::Token)) return;
  if (merge_closest(outline, flags, sample, FlagKind::Forward)) return;
  PipeFlag* longest = nullptr;
  const auto length = [&](const PipeFlag& flag) {
    const Interval lifetime = lifetime_of(outline, flag);
    return lifetime.high - lifetime.low;
  };
  for (PipeFlag& flag : flags) {
    if (!flag.has_event_of(sample) || flag.kind == FlagKind::Immediate) continue;
    if (flag.kind == FlagKind::Token) {
      const int inner = flag.rotation.period > 1 ? flag.rotation.loop : outline[flag.wait_before].loops.back();
      if (std::exchange(flag.scope, inner) != inner) return;
    }
    if (longest == nullptr || length(flag) > length(*longest)) longest = &flag;
  }
  ensure(longest != nullptr, "flags that are waited for at once need only one id");
  longest->kind = FlagKind::Immediate;
  longest->rotation = {};
}

Stmt with_signals(const Outline& outline, const PipeFlags& flags) { return SignalWriter(outline, flags).write(0); }

}  // namespace tw::ascend
