#pragma once

#include <unordered_map>
#include <vector>

#include "ir/walk.h"
#include "targets/ascend/job.h"

namespace tw::ascend {

/// A box that a statement reads or writes. Its corner is in terms of the outline's own variables.
struct BoxAccess {
  Region region;
  bool writes = false;
};

/// Something that repeats every `period` steps of a loop, as the slot of a double buffer does.
struct Rotation {
  int loop = -1;
  int period = 1;

  bool operator==(const Rotation&) const = default;
};

struct ByteRange {
  Bank bank = Bank::Any;
  int64_t begin = 0;
  int64_t end = 0;
};

/// One statement. Nodes are numbered in program order, so those inside node `n` are `n + 1` to `last`.
struct OutlineNode {
  Stmt stmt;
  int parent = -1;
  /// Which of its parent's blocks holds it.
  int branch = 0;
  int last = 0;
  std::vector<std::vector<int>> blocks;
  /// The loops around it, outer ones first.
  std::vector<int> loops;
  Facts facts;

  // Of a loop.
  Var var;
  Expr begin;
  Interval steps{0, INT64_MAX};
  /// A multiple of the period of each of its rotations.
  int period = 1;

  // Of a statement that touches memory or awaits a pipe. Only those have variants.
  Pipe pipe = Pipe::Scalar;
  /// All earlier work of this pipe must be complete too, unless it is `All`.
  Pipe awaited = Pipe::All;
  std::vector<BoxAccess> accesses;
  std::vector<Rotation> rotations;
  /// For each combination of the rotations' phases, the first varying fastest, the bytes of each on-chip access.
  std::vector<std::vector<ByteRange>> variants;
};

/// What one core runs, reduced to its control flow and its accesses.
class Outline {
 public:
  /// Requires: `core` is an `OnCore` in which only `Let`s and `Store`s read memory on the scalar pipe.
  Outline(const Stmt& core, const Kernel& kernel, const Job& job);

  [[nodiscard]] const OutlineNode& operator[](int node) const { return nodes_[node]; }
  [[nodiscard]] int size() const { return static_cast<int>(nodes_.size()); }
  [[nodiscard]] bool contains(int outer, int inner) const { return outer <= inner && inner <= nodes_[outer].last; }
  [[nodiscard]] bool are_siblings(int a, int b) const;
  /// The statements of one block that hold `a` and `b`. They are the same if an `If` has one in each branch.
  [[nodiscard]] std::pair<int, int> siblings_around(int a, int b) const;
  [[nodiscard]] size_t common_loops(int a, int b) const;
  /// How many of the enclosing loops, from the outside, must stay at one step for the value to stay the same.
  [[nodiscard]] size_t depth_of(const Expr& expr) const;

 private:
  int add(const Stmt& stmt, int parent, int branch, const Facts& facts);
  Var fresh_variable(const Var& var, size_t depth);
  void collect_accesses(OutlineNode& node) const;
  void find_rotations(OutlineNode& node);
  void add_rotation(OutlineNode& node, Rotation rotation);
  void find_variants(OutlineNode& node) const;
  [[nodiscard]] Expr at_phases(const Expr& index, const OutlineNode& node, const Substitution& phases) const;
  [[nodiscard]] ByteRange bytes_of(const Region& region, const OutlineNode& node, const Substitution& phases) const;
  [[nodiscard]] int loop_stepping(const OutlineNode& node, const Expr& slot) const;

  std::vector<OutlineNode> nodes_;
  /// Snapshots become their values. Loop indices and what is read from memory become variables that are defined once.
  Substitution values_;
  std::unordered_map<Expr, size_t, ExprHash> depths_;
  std::unordered_map<Buffer, int64_t> offsets_;
};

}  // namespace tw::ascend
