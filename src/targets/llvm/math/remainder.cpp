#include <cmath>

#include "targets/llvm/math/functions.h"

namespace tw::llvm::math {
namespace {

using State = std::vector<Real>;

/// The state once `step` has been applied for as long as `goes_on`.
State iterate(const State& start, const std::function<Mask(const State&)>& goes_on,
              const std::function<State(const State&)>& step) {
  Writer& out = *start[0].out;
  const Label before = out.current();
  const Label test = out.label();
  const Label body = out.label();
  const Label done = out.label();
  out.jump(test);
  out.start(test);
  State state;
  for (size_t i = 0; i < start.size(); ++i) {
    const Value& first = start[i].value;
    state.push_back({&out, out.define(first.type, "phi {0} [ {1}, %{2} ], [ %{3}.{4}, %{3} ]", first.type.text(),
                                      first.name, before, body, i)});
  }
  out.branch(goes_on(state).value, body, done);
  out.start(body);
  const State next = step(state);
  // The names that the phis have used.
  for (size_t i = 0; i < next.size(); ++i) out.line("%{}.{} = freeze {}", body, i, next[i].value);
  out.jump(test);
  out.start(done);
  return state;
}

}  // namespace

Real exact_remainder(const Real& x, const Real& y) {
  const Mask is_defined = (magnitude(x) < INFINITY) & (magnitude(y) > 0);
  // Every comparison with NaN is false, so then neither loop runs.
  const Real dividend = select(is_defined, magnitude(x), x.like(NAN));
  const Real divisor = magnitude(y);
  const State largest = iterate(
      {divisor}, [&](const State& s) { return (s[0] * 2).is("ole", dividend); },
      [](const State& s) { return State{s[0] * 2}; });
  // Long division in base 2. The rest is below twice the multiple, so each subtraction is exact.
  const State end = iterate(
      {dividend, largest[0]}, [&](const State& s) { return divisor.is("ole", s[0]); },
      [](const State& s) { return State{select(s[0] < s[1], s[0], s[0] - s[1]), s[1] * 0.5}; });
  return with_sign_of(end[0], x);
}

}  // namespace tw::llvm::math
