#include "targets/ascend/cores/signals.h"

#include <numeric>

#include "support/error.h"
#include "targets/ascend/cores/survey.h"

namespace tw::ascend {
namespace {

Stmt signal_on(Core core, Signal signal, const Span& span) {
  return make_stmt(OnCore{core, {make_stmt(std::move(signal), span)}}, span);
}

}  // namespace

Stmt wait_on(Core core, int id, const Span& span) {
  return signal_on(core, {Signal::Kind::WaitCross, Pipe::All, Pipe::All, integer(id)}, span);
}

Block set_on(Core core, int id, bool has_read, bool has_written, const Span& span, FlagReach reach) {
  const Pipe writer = core == Core::Cube ? Pipe::Fix : Pipe::Mte3;
  // A flag follows one pipe, which `synchronize_pipes` makes wait for the other.
  const Pipe other = has_read && has_written ? Pipe::Mte2 : Pipe::All;
  return {signal_on(
      core, {Signal::Kind::SetCross, has_written ? writer : Pipe::Mte2, other, integer(id), static_cast<int>(reach)},
      span)};
}

std::vector<int> unused_flags(const Kernel& kernel, const Job& job) {
  std::vector<int> ids(kCrossFlags);
  std::iota(ids.begin(), ids.end(), 0);
  for (const Step& step : steps_of(kernel, job)) {
    if (!is_cross_flag(step.stmt)) continue;
    const Interval range = step.facts.range(as<Signal>(step.stmt)->id);
    std::erase_if(ids, [&](int id) { return range.low <= id && id <= range.high; });
    if (ids.size() < 2) {
      refuse(step.stmt->span, "two of the {} cross flags must stay unused, to keep the cores of this kernel in step",
             kCrossFlags);
    }
  }
  return ids;
}

}  // namespace tw::ascend
