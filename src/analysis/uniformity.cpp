#include "analysis/uniformity.h"

#include <algorithm>
#include <map>

#include "ir/walk.h"

namespace tw {
namespace {

bool has_blocks(const Stmt& stmt) {
  bool found = false;
  for_each_block(stmt, [&](const Block&) { found = true; });
  return found;
}

bool is_local(const Buffer& buffer) { return buffer->scope == Scope::Local; }

/// The first statement at any depth, outer ones first, that satisfies the predicate.
Stmt find_first(const Block& block, const std::function<bool(const Stmt&)>& predicate) {
  Stmt found;
  any_of(block, [&](const Stmt& stmt) {
    if (!found && predicate(stmt)) found = stmt;
    return found != nullptr;
  });
  return found;
}

/// Whether a parallel loop writes a local from outside it, whose value then depends on which iterations a thread ran.
bool carries_local(const Parallel& loop) {
  BufferSet written = effects_of(loop.body).writes;
  visit(loop.body, [&](const Stmt& stmt) {
    if (const auto* allocation = as<Allocate>(stmt)) written.erase(allocation->buffer);
  });
  return std::ranges::any_of(written, is_local);
}

/// Whether a statement outside any parallel loop has its effect once for each thread.
bool counts_threads(const Stmt& stmt) {
  if (const auto* store = as<Store>(stmt)) {
    const Buffer& buffer = root(store->place->buffer);
    const bool is_memory = buffer->scope == Scope::Global || buffer->scope == Scope::Shared;
    return is_memory && effects_of(stmt).reads.contains(buffer);
  }
  if (const auto* barrier = as<Barrier>(stmt)) return static_cast<bool>(barrier->id);
  return as<Atomic>(stmt) != nullptr || as<Print>(stmt) != nullptr || as<Role>(stmt) != nullptr;
}

Stmt find_thread_count_observer(const Block& block, const Var& thread, bool in_parallel) {
  for (const Stmt& stmt : block) {
    const auto* parallel = as<Parallel>(stmt);
    bool observes = calls_extern(stmt) || as<Instruction>(stmt) != nullptr || as<TensorCopy>(stmt) != nullptr ||
                    as<Wgmma>(stmt) != nullptr || (!in_parallel && counts_threads(stmt)) ||
                    (parallel != nullptr && carries_local(*parallel));
    for_each_expr(stmt, [&](const Expr& expr) { observes = observes || uses(expr, thread); });
    if (observes) return stmt;
    Stmt inner;
    for_each_block(stmt, [&](const Block& body) {
      if (!inner) inner = find_thread_count_observer(body, thread, in_parallel || parallel != nullptr);
    });
    if (inner) return inner;
  }
  return nullptr;
}

}  // namespace

/// One pass over a kernel that marks what varies, given what is marked so far.
class Uniformity::Propagation {
 public:
  explicit Propagation(Uniformity& result) : result_(result) {}

  /// `splits` counts the enclosing statements at which threads may part ways.
  void run(const Block& block, int splits) {
    for (const Stmt& stmt : block) {
      if (const auto* allocation = as<Allocate>(stmt)) {
        splits_at_allocation_[allocation->buffer] = splits;
      } else if (has_blocks(stmt)) {
        run_nested(stmt, splits);
      } else {
        run_simple(stmt, splits);
      }
    }
  }

 private:
  void mark_definitions(const Stmt& stmt) {
    for (const Var& var : defined_vars(stmt)) result_.varying_vars_.insert(var);
  }

  void mark_locals(const BufferSet& buffers) {
    std::ranges::copy_if(buffers, std::inserter(result_.varying_locals_, result_.varying_locals_.end()), is_local);
  }

  void run_nested(const Stmt& stmt, int splits) {
    const auto* loop = as<For>(stmt);
    const bool parallel = as<Parallel>(stmt) != nullptr;
    if (parallel || (loop != nullptr && !(result_.is_uniform(loop->begin) && result_.is_uniform(loop->end)))) {
      mark_definitions(stmt);
    }
    for_each_expr(stmt, [&](const Expr& expr) { mark_locals(effects_of(expr).escapes); });
    const bool splits_here = parallel || as<Role>(stmt) != nullptr || !result_.has_uniform_control(stmt);
    for_each_block(stmt, [&](const Block& body) { run(body, splits + (splits_here ? 1 : 0)); });
  }

  void run_simple(const Stmt& stmt, int splits) {
    const Effects effects = effects_of(stmt);
    bool varies = as<Atomic>(stmt) != nullptr || as<Instruction>(stmt) != nullptr || as<Wgmma>(stmt) != nullptr ||
                  std::ranges::any_of(effects.reads, [&](const Buffer& read) { return !result_.is_uniform(read); });
    for_each_expr(stmt, [&](const Expr& expr) { varies = varies || !result_.is_uniform(expr); });
    if (varies) mark_definitions(stmt);
    // A tensor laid over an address that varies is each thread's own, as a local is.
    if (const auto* bind = as<Bind>(stmt); bind != nullptr && varies) result_.varying_locals_.insert(bind->buffer);
    mark_locals(effects.escapes);
    for (const Buffer& buffer : effects.writes) {
      if (is_local(buffer) && (varies || splits > splits_at_allocation_[buffer]))
        result_.varying_locals_.insert(buffer);
    }
  }

  Uniformity& result_;
  std::map<Buffer, int, ByCreation> splits_at_allocation_;
};

Uniformity::Uniformity(const Kernel& kernel) {
  varying_vars_.insert(kernel.thread);
  for (size_t marked = 0; marked != varying_vars_.size() + varying_locals_.size();) {
    marked = varying_vars_.size() + varying_locals_.size();
    Propagation(*this).run(kernel.body, 0);
  }
}

bool Uniformity::is_uniform(const Expr& expr) const {
  return !any_of(expr, [&](const Expr& part) {
    if (part->op == Op::Var) return varying_vars_.contains(part);
    return part->op == Op::Extern || (part->op == Op::Place && !is_uniform(part->buffer));
  });
}

bool Uniformity::is_uniform(const Buffer& local) const { return !varying_locals_.contains(root(local)); }

bool Uniformity::jumps_diverge(const Block& block) const {
  return std::ranges::any_of(block, [&](const Stmt& stmt) {
    if (const auto* role = as<Role>(stmt)) return jumps_out(role->body);
    const auto* branch = as<If>(stmt);
    if (branch == nullptr) return false;
    return is_uniform(branch->condition) ? jumps_diverge(branch->then) || jumps_diverge(branch->otherwise)
                                         : jumps_out(branch->then) || jumps_out(branch->otherwise);
  });
}

bool Uniformity::has_uniform_control(const Stmt& stmt) const {
  bool uniform = true;
  for_each_expr(stmt, [&](const Expr& expr) { uniform = uniform && is_uniform(expr); });
  for_each_block(stmt, [&](const Block& body) { uniform = uniform && !jumps_diverge(body); });
  return uniform;
}

bool one_thread_can_run(const Stmt& operation) {
  bool has_local = false;
  bool has_fragment = false;
  for_each_region(operation, [&](const Region& region) {
    has_local |= is_local(region.buffer);
    has_fragment |= region.buffer->scope == Scope::Fragment;
  });
  return has_local || (!has_fragment && (as<Copy>(operation) != nullptr || as<Fill>(operation) != nullptr));
}

bool jumps_out(const Block& block) {
  return std::ranges::any_of(block, [](const Stmt& stmt) {
    if (as<For>(stmt) != nullptr || as<While>(stmt) != nullptr) return false;
    bool jumps = as<Break>(stmt) != nullptr || as<Continue>(stmt) != nullptr;
    for_each_block(stmt, [&](const Block& body) { jumps = jumps || jumps_out(body); });
    return jumps;
  });
}

Stmt thread_count_observer(const Kernel& kernel) {
  return find_thread_count_observer(kernel.body, kernel.thread, false);
}

Stmt residency_observer(const Function& function, const Kernel& kernel) {
  const BufferSet written = effects_of(kernel.body).writes;
  const auto may_change = [&](const Buffer& buffer) {
    return buffer->scope == Scope::Global && may_alias(function, buffer, written);
  };
  return find_first(kernel.body, [&](const Stmt& stmt) {
    if (const auto* atomic = as<Atomic>(stmt); atomic != nullptr && atomic->order != MemoryOrder::Relaxed) return true;
    const bool polls = as<While>(stmt) != nullptr && std::ranges::any_of(effects_of(stmt).reads, may_change);
    return polls || as<GridBarrier>(stmt) != nullptr || calls_extern(stmt);
  });
}

}  // namespace tw
