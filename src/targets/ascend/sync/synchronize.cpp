#include "ir/walk.h"
#include "targets/ascend/sync/passes.h"

namespace tw::ascend {

Kernel synchronize_pipes(const Kernel& kernel, const Job& /*job*/) {
  Kernel result = kernel;
  result.body = rewrite(kernel.body, [](const Stmt& stmt) -> std::optional<Block> {
    if (as<PipeCall>(stmt) == nullptr) return std::nullopt;
    const Stmt drain = make_stmt(Signal{Signal::Kind::Drain, Pipe::All, Pipe::All, {}}, stmt->span);
    return Block{stmt, drain};
  });
  return result;
}

}  // namespace tw::ascend
