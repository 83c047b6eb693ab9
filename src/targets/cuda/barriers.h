#pragma once

#include <map>
#include <utility>

#include "targets/cuda/writer.h"

namespace tw::cuda {

/// The threads that run a statement: those of a role, or the whole block.
struct Team {
  int first = 0;
  int count = 0;

  auto operator<=>(const Team&) const = default;
};

/// Prints a kernel's barriers. A team that is not the whole block gets a hardware barrier that nothing else uses.
class Barriers {
 public:
  explicit Barriers(Writer& writer) : writer_(writer), kernel_facts_(writer.facts) {}

  void write(const Team& team, const Barrier& barrier);
  /// Requires: the launch is cooperative.
  void write_grid_barrier(const Team& team);

 private:
  int id_of(const Team& team);

  Writer& writer_;
  Facts kernel_facts_;
  std::map<Team, int> ids_;
  /// A bit for each id in use; 0 until a team first needs one.
  uint32_t taken_ = 0;
};

}  // namespace tw::cuda
