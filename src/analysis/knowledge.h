#pragma once

#include <memory>
#include <vector>

#include "analysis/sum.h"

namespace tw {

/// The values that an integer may take: the multiples of `multiple` from `low` to `high`.
struct Values {
  Wide low = 0;
  Wide high = 0;
  /// 0 if the value is always 0.
  Wide multiple = 1;

  static Values of_type(DType dtype) { return {wide::lowest(dtype), wide::highest(dtype), 1}; }
  static Values exactly(Wide value) { return {value, value, wide::abs(value)}; }
  [[nodiscard]] bool within(Wide first, Wide last) const { return low >= first && high <= last; }
  [[nodiscard]] bool fit(DType dtype) const { return within(wide::lowest(dtype), wide::highest(dtype)); }
  /// What is left of these once they are wrapped into the type.
  [[nodiscard]] Values wrapped(DType dtype) const;
  /// Those in both. If there are none the code cannot be reached, and these are returned.
  [[nodiscard]] Values intersect(const Values& other) const;
  [[nodiscard]] Values unite(const Values& other) const;
};

/// What definitions and conditions have said about one expression, which reads no memory.
struct Record {
  Values values;
  /// Sums that hold the expression as an atom and are never negative.
  std::vector<std::shared_ptr<const Sum>> relations;
  /// Of a Bool variable.
  Expr definition;
};

/// A persistent map: a copy costs nothing, and a change copies one path of a tree that branches on the key's hash.
class Knowledge {
 public:
  [[nodiscard]] const Record* find(const Expr& key) const;
  void set(const Expr& key, Record record);

 private:
  struct Node;
  using Tree = std::shared_ptr<const Node>;
  static Tree inserted(const Tree& tree, uint64_t path, const Expr& key, std::shared_ptr<const Record> record);

  Tree root_;
};

}  // namespace tw
