#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/op.h"

namespace tw {

struct BufferNode;
using Buffer = std::shared_ptr<const BufferNode>;
struct ExprNode;

/// An immutable, interned expression: equal structure means equal identity. May be null.
/// Loads inside it read memory when the statement that holds it runs.
class Expr {
 public:
  Expr() = default;
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  const ExprNode* operator->() const { return node_.get(); }
  [[nodiscard]] const ExprNode* get() const { return node_.get(); }
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Expr&) const = default;

 private:
  std::shared_ptr<const ExprNode> node_;
};

/// An expression whose operation is `Op::Var`.
using Var = Expr;

struct ExprNode {
  Op op = Op::Const;
  DType dtype = DType::I32;
  /// Operands of a vector operation all have its lanes, except a place's indices and mask and a select's condition,
  /// which may be scalars.
  int lanes = 1;
  /// A constant's bits, or a variable's number, which grows with each one made.
  uint64_t bits = 0;
  /// Of a variable or an extern function. Variables' names need not be unique.
  std::string name;
  Buffer buffer;
  std::vector<Expr> args;

  uint64_t hash = 0;
  /// Nodes in the tree, counting repeats; saturates.
  uint32_t size = 1;
  /// It holds a load or an extern call, so its value depends on when it is evaluated.
  bool reads_memory = false;
};

struct ExprHash {
  size_t operator()(const Expr& expr) const { return expr->hash; }
};

Var make_var(std::string name, DType dtype = DType::I32, int lanes = 1);
Expr constant(Scalar value);
Expr integer(int64_t value, DType dtype = DType::I32);
Expr real(double value, DType dtype = DType::F32);
Expr boolean(bool value);

/// The value of an integer or Bool constant.
std::optional<int64_t> as_int(const Expr& expr);
bool is_int(const Expr& expr, int64_t value);
inline bool is_true(const Expr& expr) { return is_int(expr, 1); }
inline bool is_false(const Expr& expr) { return is_int(expr, 0); }
/// A constant with no bit set, so not -0.0.
inline bool is_zero(const Expr& expr) { return expr->op == Op::Const && expr->bits == 0; }

/// For operations from `Select` on. Folds constants and exact identities such as `x + 0` on integers.
Expr make(Op op, std::vector<Expr> args);
/// The same kind of node over other operands, folded likewise.
Expr with_args(const Expr& expr, std::vector<Expr> args);
Expr cast(DType dtype, const Expr& value);
Expr reinterpret(DType dtype, const Expr& value);
Expr ramp(const Expr& base, const Expr& stride, int lanes);
Expr broadcast(const Expr& value, int lanes);
Expr call_extern(DType dtype, std::string name, std::vector<Expr> args);

/// An operand of the helpers below: an expression, or a whole number that takes the other operand's type.
struct Operand {
  Operand(Expr value) : expr(std::move(value)) {}  // NOLINT(google-explicit-constructor)
  Operand(int64_t value) : number(value) {}        // NOLINT(google-explicit-constructor)
  Expr expr;
  int64_t number = 0;
};

/// Like `make`, but widens the narrower of two integers and broadcasts a scalar beside a vector.
Expr binary(Op op, const Operand& a, const Operand& b);
inline Expr operator+(const Operand& a, const Operand& b) { return binary(Op::Add, a, b); }
inline Expr operator-(const Operand& a, const Operand& b) { return binary(Op::Sub, a, b); }
inline Expr operator*(const Operand& a, const Operand& b) { return binary(Op::Mul, a, b); }
inline Expr operator/(const Operand& a, const Operand& b) { return binary(Op::FloorDiv, a, b); }
inline Expr operator%(const Operand& a, const Operand& b) { return binary(Op::FloorMod, a, b); }
inline Expr operator^(const Operand& a, const Operand& b) { return binary(Op::BitXor, a, b); }
inline Expr minimum(const Operand& a, const Operand& b) { return binary(Op::Min, a, b); }
inline Expr maximum(const Operand& a, const Operand& b) { return binary(Op::Max, a, b); }
inline Expr eq(const Operand& a, const Operand& b) { return binary(Op::Eq, a, b); }
inline Expr ne(const Operand& a, const Operand& b) { return binary(Op::Ne, a, b); }
inline Expr lt(const Operand& a, const Operand& b) { return binary(Op::Lt, a, b); }
inline Expr le(const Operand& a, const Operand& b) { return binary(Op::Le, a, b); }
inline Expr both(const Expr& a, const Expr& b) { return binary(Op::And, a, b); }
inline Expr either(const Expr& a, const Expr& b) { return binary(Op::Or, a, b); }
inline Expr negation(const Expr& a) { return make(Op::Not, {a}); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) { return make(Op::Select, {condition, a, b}); }
/// Requires: `b` is positive.
inline Expr ceil_div(const Expr& a, const Operand& b) { return (a + b - 1) / b; }

/// The terms of a chain of `And`; none for true.
std::vector<Expr> conjuncts(const Expr& condition);
/// The indices of element `number` in row-major order. The first is not reduced, so it passes its extent where `number`
/// passes the last element.
std::vector<Expr> digits_of(Expr number, const std::vector<Expr>& extents);

}  // namespace tw
