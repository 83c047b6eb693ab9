#include "sim/clock.h"

#include <algorithm>

namespace tw::sim {
namespace {

constexpr size_t row(Channel channel) { return static_cast<size_t>(channel); }

}  // namespace

void Clock::cover(Agent begin, Agent end) {
  if (times_.empty()) first_ = begin;
  if (begin < first_) {
    times_.insert(times_.begin(), first_ - begin, 0);
    first_ = begin;
  }
  times_.resize(std::max(times_.size(), static_cast<size_t>(end - first_)));
}

void Clock::raise(Agent agent, Time time) {
  if ((*this)[agent] >= time) return;
  cover(agent, agent + 1);
  times_[agent - first_] = time;
}

void Clock::join(const Clock& other) {
  if (other.times_.empty()) return;
  cover(other.first_, other.first_ + std::ssize(other.times_));
  const auto mine = times_.begin() + (other.first_ - first_);
  std::transform(other.times_.begin(), other.times_.end(), mine, mine, [](Time a, Time b) { return std::max(a, b); });
}

Knowledge::Knowledge(Agent cluster, int threads, int first)
    : cluster_(cluster), threads_(threads), first_(first), views_{{kAllLanes, std::make_shared<Clock>()}} {}

const Clock& Knowledge::clock(int lane) const {
  auto view = views_.begin();
  while ((view->lanes & lane_bit(lane)) == 0) ++view;
  return *view->clock;
}

LaneMask Knowledge::unknown(int observer, Channel channel, Agent first, LaneMask lanes, Time time) const {
  const Clock& known = clock(observer);
  const bool same_warp = first == agent(channel);
  if (same_warp && (channel == Channel::Ordinary || own_[row(channel)][observer] >= time)) lanes &= ~lane_bit(observer);
  LaneMask result = 0;
  for_each_lane(lanes, [&](int lane) {
    if (known[first + lane] < time && (!same_warp || common_[row(channel)][lane] < time)) result |= lane_bit(lane);
  });
  return result;
}

void Knowledge::complete(int lane, Channel channel, Time time) {
  Time& own = own_[row(channel)][lane];
  own = std::max(own, time);
}

void Knowledge::converge(Time now) {
  if (views_.size() > 1) {
    auto joined = std::make_shared<Clock>();
    for (const View& view : views_) joined->join(*view.clock);
    views_ = {{kAllLanes, joined}};
  }
  common_ = own_;
  common_[row(Channel::Ordinary)].fill(now);
}

void Knowledge::release(LaneMask lanes, Time now, Clock& into) const {
  for (const View& view : views_) {
    if ((view.lanes & lanes) != 0) into.join(*view.clock);
  }
  for (int index = 0; index < kChannels; ++index) {
    const auto channel = static_cast<Channel>(index);
    for (int lane = kLanes; lane-- > 0;) {
      const Time own = channel == Channel::Ordinary ? now : own_[index][lane];
      into.raise(agent(channel) + lane, (lanes & lane_bit(lane)) != 0 ? own : common_[index][lane]);
    }
  }
}

template <class Change>
void Knowledge::update(LaneMask lanes, const Change& change) {
  const std::vector<View> before = views_;
  for (const View& view : before) {
    if ((view.lanes & lanes) == 0) continue;
    auto changed = std::make_shared<Clock>(*view.clock);
    change(*changed);
    adopt(view.lanes & lanes, changed);
  }
}

void Knowledge::acquire(LaneMask lanes, const Clock& clock) {
  update(lanes, [&](Clock& mine) { mine.join(clock); });
}

void Knowledge::adopt(LaneMask lanes, const SharedClock& clock) {
  for (const View& view : views_) {
    if (view.clock == clock) lanes |= view.lanes;
  }
  for (View& view : views_) view.lanes &= ~lanes;
  std::erase_if(views_, [](const View& view) { return view.lanes == 0; });
  views_.push_back({lanes, clock});
}

void Knowledge::learn(LaneMask lanes, Agent agent, Time time) {
  update(lanes, [&](Clock& mine) { mine.raise(agent, time); });
}

void Knowledge::fence_proxy(LaneMask lanes, Time now) {
  update(lanes, [&](Clock& mine) {
    for (const Channel channel : {Channel::Copy, Channel::Ordinary}) {
      for (int thread = threads_; thread-- > 0;) {
        mine.raise(cluster_ + offset(fenced(channel)) + thread, mine[cluster_ + offset(channel) + thread]);
      }
      for (int lane = 0; lane < kLanes; ++lane) mine.raise(agent(fenced(channel)) + lane, common_[row(channel)][lane]);
    }
  });
  for_each_lane(lanes, [&](int lane) {
    complete(lane, Channel::FencedOrdinary, now);
    complete(lane, Channel::FencedCopy, own_[row(Channel::Copy)][lane]);
  });
}

}  // namespace tw::sim
