#pragma once

#include <map>
#include <tuple>

#include "analysis/effects.h"

namespace tw::cpu {

/// The accesses of some thread-level statements, as far as they decide whether one thread can run them all before the
/// next thread starts. That is so if each buffer that they write is divided among the threads: in one dimension, all
/// its accesses stay in the same range of indices, which differs from thread to thread. For example,
/// `S[t] = x; y = S[t]` and `for k < 4: S[4 * t + k] += 1` may run thread by thread, but `S[t] = x; y = S[t + 1]` may
/// not.
///
/// The "threads" may also be the iterations of a loop.
class Footprint {
 public:
  Footprint(const Function& function, Var thread, int64_t threads)
      : function_(&function), thread_(std::move(thread)), threads_(threads) {}

  void add(const Stmt& stmt);
  [[nodiscard]] bool is_separable() const;
  /// Stricter: no two threads write the same element, even in one statement.
  [[nodiscard]] bool is_divided() const;

 private:
  /// A buffer or view, one of its dimensions, and the index there at which a thread's range starts.
  using Division = std::tuple<Buffer, size_t, Expr>;

  struct Use {
    bool written = false;
    /// Accesses for each thread; two stands for any more.
    int count = 0;
    std::vector<Division> divisions;
  };

  void add(const Stmt& stmt, bool repeated);
  void add_access(const Expr& place, bool writes, bool repeated);
  /// Null unless the threads' ranges are apart.
  [[nodiscard]] Expr range_start(const Expr& index) const;

  const Function* function_;
  Var thread_;
  int64_t threads_;
  /// The variables that the current statement defines, each with its highest value if it counts up from zero.
  std::vector<std::pair<Var, std::optional<int64_t>>> inner_vars_;
  std::map<Buffer, Use, ByCreation> uses_;
  int prints_ = 0;
};

/// Whether a thread's own loop is better run as a second axis beside the threads, and may be: its iterations are
/// independent of each other and of other threads', and they go along rows.
bool runs_along_rows(const Function& function, const Kernel& kernel, const Stmt& stmt);

}  // namespace tw::cpu
