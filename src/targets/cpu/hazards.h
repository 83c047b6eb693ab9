#pragma once

#include <map>
#include <tuple>

#include "analysis/effects.h"

namespace tw::cpu {

/// The accesses of some thread-level statements, as far as they decide whether one thread can run them all before the
/// next thread starts. That is so if each buffer that they write is divided among the threads: all its accesses have,
/// in one dimension, the same index, which differs from thread to thread. For example, `S[t] = x; y = S[t]` may run
/// thread by thread, but `S[t] = x; y = S[t + 1]` may not.
class Footprint {
 public:
  Footprint(const Function& function, const Kernel& kernel) : function_(&function), kernel_(&kernel) {}

  void add(const Stmt& stmt);
  [[nodiscard]] bool is_separable() const;

 private:
  /// A buffer or view, one of its dimensions, and the index there.
  using Division = std::tuple<Buffer, size_t, Expr>;

  struct Use {
    bool written = false;
    /// Accesses for each thread; two stands for any more.
    int count = 0;
    std::vector<Division> divisions;
  };

  void add(const Stmt& stmt, bool repeated, const std::vector<Var>& inner_vars);
  void add_access(const Expr& place, bool writes, bool repeated, const std::vector<Var>& inner_vars);

  const Function* function_;
  const Kernel* kernel_;
  std::map<Buffer, Use, ByCreation> uses_;
  int prints_ = 0;
};

}  // namespace tw::cpu
