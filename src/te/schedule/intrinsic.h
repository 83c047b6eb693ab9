#pragma once

#include "ir/stmt.h"
#include "te/tensor.h"

// Code that a user writes in place of a stage's inner loops, and the buffers that it is written over.

namespace tw::te {

/// A layout that a user states. Element i is `data[offset + i . strides]`.
struct DeclaredBuffer {
  std::string name;
  /// A placeholder of one dimension.
  Tensor data;
  std::vector<Expr> shape;
  /// A variable here, or as the offset, takes whatever value the tensor has.
  std::vector<Expr> strides;
  Expr offset;
  int64_t offset_multiple = 1;
  std::string scope;
  /// An argument's dimension of size 1 repeats.
  bool broadcasts = false;
};

/// Refuses a buffer whose type, rank or constant sizes are not the tensor's.
void check_fit(const DeclaredBuffer& buffer, const Tensor& tensor);

struct IntrinsicNode {
  std::string name;
  /// What the code computes.
  Operation op;
  /// For its inputs, then its outputs.
  std::vector<DeclaredBuffer> buffers;
  /// All of the work, the start of a reduction, and one step of it. Any may be missing.
  std::optional<Block> body;
  std::optional<Block> reset;
  std::optional<Block> update;
};
using Intrinsic = std::shared_ptr<const IntrinsicNode>;

/// Refuses code that writes an input, or touches anything but its buffers and the placeholders that it allocates.
Intrinsic make_intrinsic(IntrinsicNode intrinsic);

/// A call of a device function. Refuses a name that is no identifier.
Expr make_call(DType dtype, const std::string& name, std::vector<Expr> arguments);

}  // namespace tw::te
