// Fusion works on runs: neighbouring statements that are all sweeps.
//
//     copy X[r, :] to x                   for each strip of rows:
//     squares = x * x                         parallel i, j: t = X[r + i, j]; sum t * t into norm[i]
//     norm = sum of squares      ==>          parallel i: norm[i] = rsqrt(norm[i])
//     norm = rsqrt(norm)                      parallel i, j: Y[r + i, j] = X[r + i, j] * norm[i]
//     x *= norm; copy x to Y[r, :]

#include <algorithm>
#include <map>
#include <utility>

#include "ir/walk.h"
#include "support/error.h"
#include "targets/cpu/loops.h"
#include "targets/cpu/sweep.h"

namespace tw::cpu {
namespace {

using Run = std::vector<Sweep>;
using Counts = std::map<Buffer, int64_t, ByCreation>;

/// How many sweeps one may pass to join an earlier one, and how long their body may grow.
constexpr size_t kFarthestMove = 8;
constexpr size_t kLongestBody = 64;

Counts count_accesses(const Block& block) {
  Counts counts;
  visit_buffers(block, [&](const Buffer& buffer) { ++counts[root(buffer)]; });
  return counts;
}

/// The store, if it overwrites all of an on-chip buffer in the course of the sweep.
const Store* as_whole_store(const Stmt& stmt, const Sweep& sweep) {
  const auto* store = as<Store>(stmt);
  return store != nullptr && sweep.covers(store->place) ? store : nullptr;
}

/// The buffers that an iteration may read at another iteration's element.
BufferSet read_across(const Sweep& sweep) {
  BufferSet buffers;
  visit_exprs(sweep.code(), [&](const Expr& expr) {
    if (expr->op == Op::Load && !sweep.covers(expr->args[0])) buffers.insert(root(expr->args[0]->buffer));
  });
  return buffers;
}

/// Removes the whole stores of `removable` buffers that the run never reads, and gives the buffers whose earlier
/// contents it may read.
BufferSet remove_dead_stores(Run& run, const BufferSet& removable) {
  BufferSet live;
  for (size_t s = run.size(); s-- > 0;) {
    Sweep& sweep = run[s];
    const BufferSet across = read_across(sweep);
    Sweep rows{.vars = sweep.vars, .extents = sweep.extents};
    if (!sweep.finish.empty()) {
      rows.vars.pop_back();
      rows.extents.pop_back();
    }
    for (const Stmt& stmt : sweep.finish) {
      if (const Store* store = as_whole_store(stmt, rows)) live.erase(store->place->buffer);
    }
    live.insert(across.begin(), across.end());
    for (size_t i = sweep.body.size(); i-- > 0;) {
      const Store* store = as_whole_store(sweep.body[i], sweep);
      if (store != nullptr && !across.contains(store->place->buffer) && live.erase(store->place->buffer) == 0 &&
          removable.contains(store->place->buffer)) {
        sweep.body.erase(sweep.body.begin() + static_cast<ptrdiff_t>(i));
        sweep.original = nullptr;
        continue;
      }
      live.merge(effects_of(sweep.body[i]).reads);
    }
  }
  std::erase_if(run, [](const Sweep& sweep) { return sweep.body.empty(); });
  return live;
}

/// Whether getting the value again is about as cheap as loading a copy of it.
bool is_cheap(Expr value, const llvm::Machine& machine) {
  if (value->op == Op::Const) return true;
  if (value->op == Op::Cast && value->dtype == DType::F32) {
    const DType from = value->args[0]->dtype;
    if (from == DType::BF16 || (from == DType::F16 && machine.converts_float16())) value = value->args[0];
  }
  if (value->op != Op::Load || value->args[0]->buffer->scope != Scope::Global) return false;
  const std::vector<Expr>& parts = value->args[0]->args;
  return !value->args[1]->reads_memory &&
         std::none_of(parts.begin(), parts.end(), [](const Expr& part) { return part->reads_memory; });
}

/// Where a temporary only copies global memory or holds a constant, later sweeps go to the source.
void forward_copies(Run& run, const BufferSet& temporaries, const Job& job) {
  std::map<Buffer, Expr, ByCreation> sources;
  for (Sweep& sweep : run) {
    const BufferSet written = effects_of(sweep.code()).writes;
    const auto is_overwritten = [&](const Expr& value) {
      const BufferSet read = effects_of(value).reads;
      return !read.empty() && may_alias(job.function, *read.begin(), written);
    };
    std::erase_if(sources, [&](const auto& entry) { return is_overwritten(entry.second); });
    for (Stmt& stmt : sweep.body) {
      const BufferSet changes = effects_of(stmt).writes;
      // A whole store reads its own element first; any other write may land on one that is still to be read.
      if (as_whole_store(stmt, sweep) == nullptr) {
        for (const Buffer& buffer : written) sources.erase(buffer);
      }
      const Stmt before = stmt;
      stmt = rewrite_exprs({stmt}, [&](const Expr& expr) {
               if (expr->op != Op::Load || !sweep.streams || !sweep.covers(expr->args[0])) return expr;
               const auto found = sources.find(expr->args[0]->buffer);
               return found != sources.end() ? found->second : expr;
             }).front();
      if (stmt != before) sweep.original = nullptr;
      for (const Buffer& buffer : changes) sources.erase(buffer);
    }
    for (const Buffer& buffer : written) sources.erase(buffer);
    const Store* store = sweep.streams && sweep.body.size() == 1 ? as_whole_store(sweep.body[0], sweep) : nullptr;
    if (store != nullptr && temporaries.contains(store->place->buffer) && is_cheap(store->value, job.machine)) {
      sources[store->place->buffer] = store->value;
    }
  }
}

/// An iteration that loads what it has just stored keeps the value in a register.
void forward_stores(Sweep& sweep) {
  std::map<Buffer, Var, ByCreation> stored;
  Block body;
  for (const Stmt& old : sweep.body) {
    const bool whole = as_whole_store(old, sweep) != nullptr;
    if (!whole) {
      for (const Buffer& buffer : effects_of(old).writes) stored.erase(buffer);
    }
    const Stmt stmt = rewrite_exprs({old}, [&](const Expr& expr) {
                        if (expr->op != Op::Load || !sweep.covers(expr->args[0])) return expr;
                        const auto found = stored.find(expr->args[0]->buffer);
                        return found != stored.end() ? found->second : expr;
                      }).front();
    if (!whole) {
      body.push_back(stmt);
      continue;
    }
    const Store& store = *as<Store>(stmt);
    const Var value = stored[store.place->buffer] = make_var(store.place->buffer->name, store.value->dtype);
    append(body, {make_stmt(Let{value, store.value}), assign(store.place, value)});
  }
  sweep.body = body;
}

bool must_follow(const Sweep& earlier, const Sweep& later, const Job& job) {
  const Block code = later.code();
  const auto* let = earlier.vars.empty() ? as<Let>(earlier.body[0]) : nullptr;
  return (let != nullptr && uses(code, let->var)) ||
         depends(job.function, effects_of(earlier.code()), effects_of(code));
}

/// The sweep of `run` whose iterations can go on to do those of `next`, or null.
Sweep* find_host(Run& run, const Sweep& next, const Job& job) {
  for (size_t distance = 1; next.streams && distance <= std::min(run.size(), kFarthestMove); ++distance) {
    Sweep& earlier = run[run.size() - distance];
    // Unrelated loops gain nothing from sharing their iterations, and would compete for the cache.
    const BufferSet touched = effects_of(earlier.code()).touched();
    const BufferSet read = effects_of(next.body).reads;
    const bool related = std::any_of(read.begin(), read.end(), [&](const Buffer& b) { return touched.contains(b); });
    if (related && earlier.streams && earlier.extents == next.extents &&
        earlier.body.size() + next.body.size() <= kLongestBody &&
        meet_only_along(earlier, next, next.vars.size(), job)) {
      return &earlier;
    }
    if (must_follow(earlier, next, job)) break;
  }
  return nullptr;
}

Run merge(const Run& run, const Job& job) {
  Run merged;
  for (const Sweep& next : run) {
    Sweep* host = find_host(merged, next, job);
    if (host == nullptr) {
      merged.push_back(next);
      continue;
    }
    job.context.note(next.span, "fusion", "runs inside an earlier loop over the same elements");
    append(host->body, next.body);
    append(host->finish, next.finish);
    host->reductions.insert(host->reductions.end(), next.reductions.begin(), next.reductions.end());
    host->original = nullptr;
  }
  for (Sweep& sweep : merged) {
    if (!sweep.original && sweep.streams) forward_stores(sweep);
  }
  return merged;
}

class Fuser {
 public:
  Fuser(const Kernel& kernel, const Job& job)
      : job_(job), block_(kernel.block_vars[0]), accesses_(count_accesses(kernel.body)) {
    visit(kernel.body, [&](const Stmt& stmt) {
      if (const auto* gemm = as<Gemm>(stmt)) factors_.insert({root(gemm->a.buffer), root(gemm->b.buffer)});
    });
  }

  Block fuse(const Block& block, Facts facts, bool outermost) {
    Block result;
    Run run;
    for (const Stmt& stmt : block) {
      if (std::optional<Sweep> sweep = loads_factor(stmt) ? std::nullopt : as_sweep(stmt, axes_, facts, job_)) {
        run.push_back(std::move(*sweep));
      } else {
        append(result, lower(std::exchange(run, {}), outermost));
        const auto inner = [&](const Block& body) { return fuse(body, facts.inside(stmt, body), false); };
        result.push_back(as<Parallel>(stmt) != nullptr ? stmt : map_blocks(stmt, inner));
      }
      facts.step_over(stmt);
    }
    append(result, lower(std::move(run), outermost));
    return result;
  }

 private:
  /// Such copies are left for the products to pack and prefetch.
  [[nodiscard]] bool loads_factor(const Stmt& stmt) const {
    const auto* copy = as<Copy>(stmt);
    return copy != nullptr && copy->source.buffer->scope == Scope::Global &&
           factors_.contains(root(copy->destination.buffer));
  }

  /// The tiles that nothing outside the run touches, and that it writes before it reads them.
  [[nodiscard]] BufferSet find_temporaries(Run& run) const {
    Block originals;
    for (const Sweep& sweep : run) originals.push_back(sweep.original);
    const BufferSet inputs = remove_dead_stores(run, {});
    BufferSet temporaries;
    for (const auto& [buffer, count] : count_accesses(originals)) {
      const bool is_tile = buffer->scope == Scope::Shared || buffer->scope == Scope::Fragment;
      if (is_tile && count == accesses_.at(buffer) && !inputs.contains(buffer)) temporaries.insert(buffer);
    }
    return temporaries;
  }

  [[nodiscard]] Block lower(Run run, bool outermost) const {
    const BufferSet temporaries = find_temporaries(run);
    forward_copies(run, temporaries, job_);
    remove_dead_stores(run, temporaries);
    run = merge(run, job_);
    remove_dead_stores(run, temporaries);
    if (outermost) add_prefetches(run, block_);
    return lower_by_rows(run, temporaries, job_);
  }

  const Job& job_;
  Var block_;
  Counts accesses_;
  BufferSet factors_;
  std::vector<Var> axes_;
};

}  // namespace

Kernel fuse_loops(const Kernel& kernel, const Job& job) {
  Kernel result = kernel;
  result.body = Fuser(kernel, job).fuse(kernel.body, Facts(job.function, kernel), true);
  return result;
}

}  // namespace tw::cpu
