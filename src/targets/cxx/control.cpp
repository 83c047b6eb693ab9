#include "targets/cxx/control.h"

namespace tw::cxx {

std::string for_head(const For& loop, bool snapshots_end, Names& names, const std::function<Code(const Expr&)>& print) {
  const std::string& var = names.of(loop.var);
  std::string start = fmt::format("{} {} = {}", c_type(loop.var->dtype), var, print(loop.begin).text);
  Code end = print(loop.end);
  if (snapshots_end) {
    const std::string snapshot = names.fresh(var + "_end");
    start += fmt::format(", {} = {}", snapshot, end.text);
    end = {snapshot};
  }
  return fmt::format("for ({}; {}; ++{})", start, infix({var}, "<", end).text, var);
}

}  // namespace tw::cxx
