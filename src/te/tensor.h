#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/stmt.h"

// Tensor expressions: what to compute, with nothing about how. All nodes are immutable, and compared by identity.
// An expression reads a tensor by an unmasked `Load` of its buffer, which also keeps the tensor's operation alive.

namespace tw::te {

/// Walks over operations recurse, so this bounds their stacks.
constexpr int kMaxChain = 1024;

enum class AxisKind : uint8_t { Spatial, Reduction, Scan, Thread };

/// `var` takes `extent` values from `min`.
struct AxisNode {
  Var var;
  /// Both are null where only bound inference can tell.
  Expr min;
  Expr extent;
  AxisKind kind = AxisKind::Spatial;
  /// Of a thread axis, such as "threadIdx.x".
  std::string thread_tag;
};
using Axis = std::shared_ptr<const AxisNode>;

/// Its variable is I32, or I64 if a bound is.
Axis make_axis(std::string name, const Expr& min, const Expr& extent, AxisKind kind, std::string thread_tag = {});
Axis reduce_axis(const Expr& extent, std::string name = "k");
/// One axis from 0 for each dimension, named i0, i1 and so on.
std::vector<Axis> spatial_axes(const std::vector<Expr>& shape);
std::vector<Expr> vars_of(const std::vector<Axis>& axes);

struct OperationNode;
using Operation = std::shared_ptr<const OperationNode>;

/// One output of an operation.
struct Tensor {
  Operation op;
  size_t index = 0;

  bool operator==(const Tensor&) const = default;
  /// Global, dense and row-major.
  [[nodiscard]] Buffer buffer() const;
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] const std::vector<Expr>& shape() const;
  /// The element. Refuses a wrong number of indices, and any that is no integer.
  [[nodiscard]] Expr operator()(std::vector<Expr> indices) const;
};

/// The tensor whose `buffer()` this is, if any.
std::optional<Tensor> tensor_of(const Buffer& buffer);
/// The tensors that the expressions read, each once, in the order of first use.
std::vector<Tensor> tensors_read(const std::vector<Expr>& exprs);

/// Joins tuples, commutatively and associatively: `results` are over `left` and `right`.
struct Reducer {
  std::vector<Var> left;
  std::vector<Var> right;
  std::vector<Expr> results;
  std::vector<Expr> identities;

  /// For `Add`, `Min` or `Max`, with that operation's own identity: an infinity, where the type has one.
  static Reducer of(Op op, DType dtype) { return of(Combiner{op}, dtype); }
  static Reducer of(const Combiner& combiner, DType dtype);
  [[nodiscard]] std::vector<Expr> join(const std::vector<Expr>& a, const std::vector<Expr>& b) const;
  /// The operation, if this joins single values by plain `Add`, `Min` or `Max`. The identity may be any.
  [[nodiscard]] std::optional<Op> plain_op() const;
};

struct Reduction {
  Reducer reducer;
  std::vector<Axis> axes;
  /// Terms are left out where this is false.
  Expr where = boolean(true);
  /// Empty, or what the result starts from in place of the identities.
  std::vector<Expr> init;
};

struct Placeholder {};

struct Compute {
  std::vector<Axis> axes;
  /// For each output its element or, under a reduction, its term.
  std::vector<Expr> values;
  std::optional<Reduction> reduction;
};

/// Each output's first rows are its `init`. Row t after those is row t of its `update`, which reads earlier rows
/// through the placeholder in `state`.
struct Recurrence {
  Axis axis;
  std::vector<Tensor> init;
  std::vector<Tensor> update;
  std::vector<Tensor> state;
};

struct ExternCode;

/// The outputs are whatever a registered function, or else a user's statements, write to them.
struct ExternCall {
  struct Output {
    size_t index = 0;
  };
  using Argument = std::variant<Tensor, Output, Expr, std::string>;

  std::string function;
  std::vector<Argument> arguments;
  std::shared_ptr<const ExternCode> code;
};

struct OperationNode {
  std::string name;
  std::string tag;
  Span span;
  std::variant<Placeholder, Compute, Recurrence, ExternCall> kind;
  std::vector<BufferNode> outputs;
  /// The tensors that it reads, each once.
  std::vector<Tensor> inputs;
  /// The operations in the longest chain that ends here.
  int chain = 1;
};

/// The operation as a `Kind`, or null.
template <class Kind>
const Kind* as(const Operation& op) {
  return std::get_if<Kind>(&op->kind);
}

struct Origin {
  std::string name;
  std::string tag;
  Span span;
};

struct TensorType {
  std::vector<Expr> shape;
  DType dtype = DType::F32;
};

// These refuse what is malformed, with a `CompileError`.

Tensor placeholder(const Origin& origin, const TensorType& type);
Operation make_compute(const Origin& origin, Compute compute);
Operation make_recurrence(const Origin& origin, std::vector<Tensor> init, std::vector<Tensor> update,
                          std::vector<Tensor> state);
Operation make_extern_call(const Origin& origin, ExternCall call, const std::vector<TensorType>& outputs);

std::vector<Tensor> outputs_of(const Operation& op);
/// `outputs` and all that they need, each after its inputs.
std::vector<Operation> in_order(const std::vector<Operation>& outputs);

/// What a function takes: a tensor, or a scalar's variable.
using Argument = std::variant<Tensor, Var>;

}  // namespace tw::te
