#include "targets/ascend/sync/hazards.h"

#include <algorithm>
#include <bit>
#include <map>
#include <span>

#include "targets/ascend/sync/conflicts.h"

namespace tw::ascend {
namespace {

constexpr size_t kPipeCount = static_cast<size_t>(Pipe::All);
constexpr size_t kWordBits = 64;

size_t index_of(Pipe pipe) { return static_cast<size_t>(pipe); }

/// Returns whether that added any.
bool absorb(std::vector<uint64_t>& into, const std::vector<uint64_t>& more) {
  uint64_t added = 0;
  const uint64_t* next = more.data();
  for (uint64_t *word = into.data(), *end = word + into.size(); word != end; ++word, ++next) {
    added |= *next & ~*word;
    *word |= *next;
  }
  return added != 0;
}

}  // namespace

class HazardFinder::Walk {
 public:
  Walk(const HazardFinder& finder, const PipeFlags& flags)
      : finder_(finder),
        outline_(finder.outline_),
        flags_(flags),
        plan_(outline_, flags),
        width_(finder.ages_ * finder.words_),
        phases_(outline_.size()),
        unordered_(outline_.size()) {
    for (const PipeFlag& flag : flags) {
      first_observer_.push_back(observers_);
      if (!flag.is_barrier()) observers_ += slots_of(flag);
    }
  }

  /// For each node, the accesses that it should come after but may not.
  std::vector<Bits> run() {
    Bits pending = nothing();
    Jumps jumps;
    walk(outline_[0].blocks[0], pending, jumps);
    return std::move(unordered_);
  }

 private:
  // `pending` has a set of accesses for each observer: the pipes, then the flags. Empty sets also stand for code that
  // is not reached, since joining paths is a union.
  struct Jumps {
    Bits broken;
    Bits continued;
  };

  static int slots_of(const PipeFlag& flag) { return flag.kind == PipeFlag::Kind::Token ? flag.rotation.period : 1; }
  [[nodiscard]] Bits nothing() const { return Bits(observers_ * width_); }
  [[nodiscard]] std::span<uint64_t> seen_by(size_t observer, Bits& pending) const {
    return std::span(pending).subspan(observer * width_, width_);
  }

  void walk(const std::vector<int>& block, Bits& pending, Jumps& jumps) {
    for (const int node : block) {
      for (const FlagSignal& signal : plan_.before[node]) apply(signal, pending);
      walk(node, pending, jumps);
      for (const FlagSignal& signal : plan_.after[node]) apply(signal, pending);
    }
  }

  void walk(int index, Bits& pending, Jumps& jumps) {
    const OutlineNode& node = outline_[index];
    if (!node.variants.empty()) {
      access(index, pending);
    } else if (as<If>(node.stmt) != nullptr) {
      Bits otherwise = pending;
      walk(node.blocks[0], pending, jumps);
      walk(node.blocks[1], otherwise, jumps);
      absorb(pending, otherwise);
    } else if (!node.blocks.empty()) {
      repeat(index, pending);
    } else if (as<Break>(node.stmt) != nullptr || as<Continue>(node.stmt) != nullptr) {
      Bits& target = as<Break>(node.stmt) != nullptr ? jumps.broken : jumps.continued;
      target.resize(pending.size());
      absorb(target, pending);
      pending = nothing();
    } else if (const auto* signal = as<Signal>(node.stmt); signal != nullptr && signal->kind == Signal::Kind::Drain) {
      drain(signal->from, pending);
    }
  }

  void repeat(int index, Bits& pending) {
    const OutlineNode& loop = outline_[index];
    const auto [least, most] = loop.steps;
    // What reaches the loop only grows, so each visit goes on from where the last one in these phases settled.
    int context = 0;
    for (const int outer : loop.loops) context = context * outline_[outer].period + phases_[outer];
    Bits& head = heads_[{index, context}];
    head.resize(pending.size());
    absorb(head, pending);
    Bits left = least <= 0 ? pending : nothing();
    do {
      pending = head;
      for (int phase = 0; phase < std::min<int64_t>(loop.period, most); ++phase) {
        phases_[index] = phase;
        Jumps jumps;
        walk(loop.blocks[0], pending, jumps);
        if (!jumps.continued.empty()) absorb(pending, jumps.continued);
        if (!jumps.broken.empty()) absorb(left, jumps.broken);
        const bool may_end =
            least == most ? (most - 1) % loop.period == phase : most > loop.period || phase + 1 >= least;
        if (may_end) absorb(left, pending);
        move_on(index, pending);
      }
    } while (most > loop.period && absorb(head, pending));
    pending = std::move(left);
  }

  void move_on(int loop, Bits& pending) const {
    const size_t depth = outline_[loop].loops.size();
    const size_t words = finder_.words_;
    const Bits& inside = finder_.inside_[loop];
    for (size_t w = 0; w < words; ++w) {
      for (size_t observer = 0; inside[w] != 0 && observer < observers_; ++observer) {
        uint64_t* set = &pending[observer * width_ + w];
        for (size_t age = depth + 1; age < finder_.ages_; ++age) {
          set[depth * words] |= set[age * words] & inside[w];
          set[age * words] &= ~inside[w];
        }
      }
    }
  }

  void access(int index, Bits& pending) {
    const OutlineNode& node = outline_[index];
    size_t variant = finder_.first_variant_[index];
    size_t weight = 1;
    for (const auto& [loop, period] : node.rotations) {
      variant += weight * (phases_[loop] % period);
      weight *= period;
    }
    Bits& unordered = unordered_[index];
    unordered.resize(width_);
    const std::span<uint64_t> own = seen_by(index_of(node.pipe), pending);
    for (size_t w = 0; w < width_; ++w) unordered[w] |= own[w] & finder_.conflicts_[variant][w];
    const size_t word = width_ - finder_.words_ + variant / kWordBits;
    for (size_t observer = 0; observer < observers_; ++observer) {
      pending[observer * width_ + word] |= uint64_t{1} << variant % kWordBits;
    }
  }

  void drain(Pipe pipe, Bits& pending) const {
    if (pipe == Pipe::All) {
      std::fill_n(pending.begin(), kPipeCount * width_, 0);
      return;
    }
    const std::span<uint64_t> own = seen_by(index_of(pipe), pending);
    for (size_t w = 0; w < width_; ++w) own[w] &= ~finder_.of_pipe_[index_of(pipe)][w];
  }

  void apply(const FlagSignal& signal, Bits& pending) const {
    const PipeFlag& flag = flags_[signal.flag];
    if (signal.kind == Signal::Kind::Drain) {
      drain(flag.from, pending);
      return;
    }
    int slot = std::max(signal.slot, 0);
    if (signal.slot == FlagSignal::kCurrentSlot && slots_of(flag) > 1)
      slot = phases_[flag.rotation.loop] % slots_of(flag);
    const std::span<uint64_t> raised = seen_by(first_observer_[signal.flag] + slot, pending);
    if (signal.kind == Signal::Kind::Set) {
      const std::span<uint64_t> source = seen_by(index_of(flag.from), pending);
      for (size_t w = 0; w < width_; ++w) raised[w] = source[w] & ~finder_.of_pipe_[index_of(flag.from)][w];
      return;
    }
    for (size_t pipe = 0; pipe < kPipeCount; ++pipe) {
      // The scalar pipe issues the work of all others, so they wait with it.
      if (pipe != index_of(flag.to) && flag.to != Pipe::Scalar) continue;
      const std::span<uint64_t> waiter = seen_by(pipe, pending);
      for (size_t w = 0; w < width_; ++w) waiter[w] &= raised[w];
    }
  }

  const HazardFinder& finder_;
  const Outline& outline_;
  const PipeFlags& flags_;
  SignalPlan plan_;
  size_t width_;
  size_t observers_ = kPipeCount;
  std::vector<size_t> first_observer_;
  /// For each loop that is being walked, its step modulo its period.
  std::vector<int> phases_;
  std::map<std::pair<int, int>, Bits> heads_;
  std::vector<Bits> unordered_;
};

HazardFinder::HazardFinder(const Outline& outline, const Job& job) : outline_(outline), inside_(outline.size()) {
  std::vector<int> accessing;
  for (int node = 0; node < outline.size(); ++node) {
    first_variant_.push_back(node_of_.size());
    node_of_.insert(node_of_.end(), outline[node].variants.size(), node);
    ages_ = std::max(ages_, outline[node].loops.size() + 1);
    if (!outline[node].variants.empty()) accessing.push_back(node);
  }
  words_ = node_of_.size() / kWordBits + 1;
  conflicts_.assign(node_of_.size(), Bits(ages_ * words_));
  of_pipe_.assign(kPipeCount, Bits(ages_ * words_));
  for (int node = 0; node < outline.size(); ++node) {
    if (!outline[node].blocks.empty()) inside_[node].resize(words_);
  }
  for (size_t variant = 0; variant < node_of_.size(); ++variant) {
    const OutlineNode& node = outline[node_of_[variant]];
    for (size_t age = 0; age < ages_; ++age) insert(of_pipe_[index_of(node.pipe)], age, variant);
    for (const int loop : node.loops) insert(inside_[loop], 0, variant);
  }
  for (const int earlier : accessing) {
    for (const int later : accessing) find_conflicts(earlier, later, job);
  }
}

void HazardFinder::insert(Bits& bits, size_t age, size_t variant) const {
  bits[age * words_ + variant / kWordBits] |= uint64_t{1} << variant % kWordBits;
}

void HazardFinder::find_conflicts(int earlier, int later, const Job& job) {
  const OutlineNode& first = outline_[earlier];
  const OutlineNode& second = outline_[later];
  // Scalar code runs in order, and products come with the barriers that they need.
  if (first.pipe == second.pipe && (first.pipe == Pipe::Scalar || first.pipe == Pipe::Matrix)) return;
  const size_t common = outline_.common_loops(earlier, later);
  if (common == 0 && earlier >= later) return;
  if (second.awaited == first.pipe) conflicts_[first_variant_[later]] = of_pipe_[index_of(first.pipe)];
  for (size_t a = 0; a < first.accesses.size(); ++a) {
    for (size_t b = 0; b < second.accesses.size(); ++b) {
      if (!first.accesses[a].writes && !second.accesses[b].writes) continue;
      std::vector<std::pair<size_t, size_t>> overlapping;
      for (size_t i = 0; i < first.variants.size(); ++i) {
        for (size_t j = 0; j < second.variants.size(); ++j) {
          const ByteRange& x = first.variants[i][a];
          const ByteRange& y = second.variants[j][b];
          if (x.bank != y.bank || (x.bank != Bank::Any && (x.end <= y.begin || y.end <= x.begin))) continue;
          overlapping.emplace_back(first_variant_[earlier] + i, first_variant_[later] + j);
        }
      }
      bool meets = false;
      for (size_t age = 0; age < ages_ && !overlapping.empty(); ++age) {
        if (age <= common) meets = may_meet(outline_, job, {earlier, a}, {later, b}, age);
        if (!meets) continue;
        for (const auto& [from, to] : overlapping) insert(conflicts_[to], age, from);
      }
    }
  }
}

std::vector<Hazard> HazardFinder::find(const PipeFlags& flags, bool within_pipe) const {
  const std::vector<Bits> unordered = Walk(*this, flags).run();
  std::vector<Hazard> hazards;
  for (int later = 0; later < outline_.size(); ++later) {
    std::map<int, bool, std::greater<>> is_carried;
    const Bits& own_pipe = of_pipe_[index_of(outline_[later].pipe)];
    for (size_t w = 0; w < unordered[later].size(); ++w) {
      for (uint64_t rest = unordered[later][w] & (within_pipe ? own_pipe[w] : ~own_pipe[w]); rest != 0;
           rest &= rest - 1) {
        const int earlier = node_of_[w % words_ * kWordBits + std::countr_zero(rest)];
        // Ages come in rising order, so the last word on a node is from its most recent access.
        is_carried[earlier] = w / words_ < outline_.common_loops(earlier, later);
      }
    }
    for (const auto& [earlier, carried] : is_carried) hazards.push_back({earlier, later, carried});
  }
  std::ranges::stable_sort(hazards, {}, &Hazard::is_carried);
  return hazards;
}

}  // namespace tw::ascend
