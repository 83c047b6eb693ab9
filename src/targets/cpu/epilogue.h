#pragma once

#include "ir/function.h"
#include "targets/cpu/matrix.h"

namespace tw::cpu {

/// A parallel loop that turns a product's sums into global results, row by row. If it runs on each strip of rows as
/// that is finished, the sums are still in the nearest cache, and memory works while the next strip is multiplied.
struct Epilogue {
  Stmt loop;
  Buffer sums;
  /// Whether this is the product's last step.
  Expr is_due;
  /// The sums are made in one step and nothing else reads them, so all strips can use the first one's memory.
  bool reuses_strip = false;

  /// The loop over some of its rows.
  [[nodiscard]] Block on_strip(const Expr& row, int64_t rows) const;
  /// The boxes of tensors that it reads or writes, as far as they have its rows and columns.
  [[nodiscard]] std::vector<Matrix> boxes() const;
};

/// The product that ends `body[index]`, and the statement after that, if that can be its epilogue.
std::optional<std::pair<Stmt, Epilogue>> find_epilogue(const Function& function, const Block& body, size_t index);

}  // namespace tw::cpu
