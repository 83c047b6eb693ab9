#pragma once

#include <optional>
#include <unordered_map>

#include "analysis/effects.h"

namespace tw {

inline Core other_core(Core core) { return core == Core::Cube ? Core::Vector : Core::Cube; }

/// Which of an NPU's cores run each statement of a kernel.
///
/// Inside an `OnCore`, its core does. Elsewhere, work on tiles goes to their home, and to the vector cores if it joins
/// tiles of both kinds or has none. Control flow, snapshots and variables are every core's, each with its own copy,
/// unless they depend on a tile. A flag goes to the core that has its pipe, or that its sets reach.
class CoreAssignment {
 public:
  /// Refuses a statement that needs a tile or a value which its core does not have.
  explicit CoreAssignment(const Kernel& kernel);

  /// By its bank; without one, the cube core if a product uses it. Nothing for global and local buffers.
  [[nodiscard]] std::optional<Core> home(const Buffer& buffer) const;
  /// For a statement of the kernel, at any depth. Nothing if every core that gets there runs it.
  [[nodiscard]] std::optional<Core> core_of(const Stmt& stmt) const;
  /// What that core runs, with no `OnCore`. On the cube core, the vector core's index is 0.
  [[nodiscard]] Block program_of(Core core) const;

 private:
  void find_cube_tiles();
  /// The core that alone has what the statement's own operands read.
  [[nodiscard]] std::optional<Core> needed_by(const Stmt& stmt) const;
  [[nodiscard]] std::optional<Core> core_by_operands(const Stmt& stmt) const;
  void assign(const Block& block, std::optional<Core> around);
  void assign_flags();
  void check_reach(const Stmt& stmt, Core core) const;
  [[nodiscard]] Block filter(const Block& block, Core core) const;

  Kernel kernel_;
  BufferSet cube_tiles_;
  /// The snapshots and variables that only one kind of core can compute.
  std::unordered_map<const void*, Core> private_values_;
  std::unordered_map<const StmtNode*, Core> cores_;
};

}  // namespace tw
