#include "analysis/agreement.h"

#include "analysis/facts.h"
#include "analysis/uniformity.h"
#include "ir/walk.h"

namespace tw {

std::string_view collective_name(const Stmt& stmt) {
  if (const auto* barrier = as<Barrier>(stmt)) return barrier->id ? "" : "this barrier";
  if (as<GridBarrier>(stmt) != nullptr) return "this grid barrier";
  if (as<Parallel>(stmt) != nullptr) return "this parallel loop";
  return has_region(stmt) && !one_thread_can_run(stmt) ? "this tile operation" : "";
}

std::unordered_set<Stmt> disputed_in_runs(const Function& function, const Kernel& kernel, const Var& index, int length,
                                          const BufferSet& separate) {
  constexpr uint32_t kLargestSnapshot = 64;
  // In a kernel whose threads are the members of one run, the question is one of uniformity.
  Kernel members = kernel;
  members.thread = make_var("member");
  const Var run = make_var("run");
  Facts facts(function, kernel);
  facts.bind_range(run, integer(0), integer(facts.range(index).high / length + 1));
  facts.bind_range(members.thread, integer(0), integer(length));
  Substitution values{{index, run * length + members.thread}};
  std::vector<std::pair<Stmt, Stmt>> restated;
  const std::function<Block(const Block&)> restate = [&](const Block& block) {
    Block result;
    for (const Stmt& stmt : block) {
      const Stmt head = map_exprs(stmt, [&](const Expr& expr) { return facts.simplify(substitute(expr, values)); });
      if (const auto* let = as<Let>(head))
        values[let->var] = let->value->reads_memory || let->value->size > kLargestSnapshot ? let->var : let->value;
      result.push_back(map_blocks(head, restate));
      restated.emplace_back(stmt, result.back());
    }
    return result;
  };
  members.body = restate(kernel.body);
  for (const Buffer& buffer : separate) members.body.push_back(make_stmt(Bind{buffer, members.thread, {}, {}}));

  const Uniformity uniformity(members);
  std::unordered_set<Stmt> result;
  for (const auto& [stmt, for_members] : restated) {
    if (!uniformity.has_uniform_control(for_members)) result.insert(stmt);
  }
  return result;
}

}  // namespace tw
