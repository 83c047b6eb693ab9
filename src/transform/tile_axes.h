#pragma once

#include <map>
#include <optional>

#include "ir/stmt.h"

namespace tw {

/// The dimensions of on-chip buffers and the variables of parallel loops that line up, element for element, with the
/// dimensions of global tensors along which `index` moves.
class TileAxis {
 public:
  /// Nothing if any of them is sliced, indexed in another way, reduced, or lined up with a dimension that stands still.
  static std::optional<TileAxis> moved_by(const Block& body, const Var& index);

  [[nodiscard]] bool has(const Buffer& tile, size_t dimension) const { return has({tile.get(), dimension}); }
  [[nodiscard]] bool has(const Var& loop_var) const { return has({loop_var.get(), 0}); }

 private:
  using Node = std::pair<const void*, size_t>;
  static constexpr Node kMoving{nullptr, 0};
  static constexpr Node kFixed{nullptr, 1};

  explicit TileAxis(Var index) : index_(std::move(index)) {}
  [[nodiscard]] bool has(const Node& node) const { return find(node) == find(kMoving); }
  [[nodiscard]] Node find(Node node) const;
  void link(const Node& a, const Node& b);
  Node node_of(const Region& region, size_t dimension);
  void link_in_order(const Region& a, const Region& b, int skipped_in_a);
  void link_place(const Expr& place, const Parallel* loop);
  void link_statement(const Stmt& stmt);

  Var index_;
  std::map<Node, Node> parents_;
};

}  // namespace tw
