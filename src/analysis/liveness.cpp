#include "analysis/liveness.h"

#include <algorithm>
#include <limits>

#include "ir/walk.h"

namespace tw {
namespace {

bool is_block_wide(const Stmt& stmt) {
  return has_region(stmt) || as<Parallel>(stmt) != nullptr ||
         (as<For>(stmt) != nullptr && as<For>(stmt)->kind == LoopKind::Share);
}

class Timeline {
 public:
  Timeline(Scope scope, const Uniformity* threads) : scope_(scope), threads_(threads) {}

  void walk(const Block& block) {
    for (const Stmt& stmt : block) walk(stmt);
  }

  std::map<Buffer, Lifetime, ByCreation> lifetimes;
  BufferSet escaped;

 private:
  void walk(const Stmt& stmt) {
    const int start = ++now_;
    if (const auto* allocation = as<Allocate>(stmt)) allocated_[allocation->buffer] = start;
    const auto* counted = as<For>(stmt);
    const bool repeats = as<While>(stmt) != nullptr || (counted != nullptr && counted->kind != LoopKind::Share);
    // Threads may be anywhere within control flow that holds no block-wide statement, so all of it is one position.
    const bool branches =
        repeats || as<If>(stmt) != nullptr || as<Role>(stmt) != nullptr || as<OnCore>(stmt) != nullptr;
    const bool diverges =
        threads_ != nullptr && (repeats || as<If>(stmt) != nullptr) && !threads_->has_uniform_control(stmt);
    if (!branches || diverges || !any_of(Block{stmt}, is_block_wide)) {
      use(effects_of(stmt));
      return;
    }
    for_each_expr(stmt, [&](const Expr& expr) { use(effects_of(expr)); });
    for_each_block(stmt, [&](const Block& block) { walk(block); });
    if (!repeats) return;
    ++now_;
    for (auto& [buffer, lifetime] : lifetimes) {
      if (lifetime.last >= start && allocated_[buffer] < start) lifetime = {std::min(lifetime.first, start), now_};
    }
  }

  void use(const Effects& effects) {
    for (const BufferSet* buffers : {&effects.reads, &effects.writes}) {
      for (const Buffer& buffer : *buffers) {
        if (buffer->scope == scope_) lifetimes.try_emplace(buffer, Lifetime{now_, now_}).first->second.last = now_;
      }
    }
    // What is done through an address cannot be seen, so its buffer lives on.
    for (const Buffer& buffer : effects.escapes) {
      if (buffer->scope == scope_) escaped.insert(buffer);
    }
  }

  Scope scope_;
  const Uniformity* threads_;
  int now_ = 0;
  std::map<Buffer, int, ByCreation> allocated_;
};

}  // namespace

std::map<Buffer, Lifetime, ByCreation> lifetimes(const Block& block, Scope scope, const Uniformity* threads) {
  Timeline timeline(scope, threads);
  timeline.walk(block);
  for (const Buffer& buffer : timeline.escaped) timeline.lifetimes[buffer] = {0, std::numeric_limits<int>::max()};
  return timeline.lifetimes;
}

}  // namespace tw
