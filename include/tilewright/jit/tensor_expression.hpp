#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "jit/ijit_plugin.hpp"

// Kernels from their mathematics alone: the compiler fuses, schedules and tunes them, for the CPU or the GPU.
// The values here are cheap handles to immutable nodes. A mistake in describing a computation throws a
// `std::runtime_error`; compiling and calling return a status.

namespace tilewright::jit::te {

using Shape = TensorBase::Shape;

/// A scalar. Operands are converted to the wider type, and any float type is wider than any integer.
class Expr {
 public:
  struct Node;

  // NOLINTBEGIN(google-explicit-constructor)
  /// An int32, or an int64 if it needs that.
  template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
  Expr(T number) : Expr(of_integer(static_cast<std::int64_t>(number))) {}
  /// A float, which keeps all its digits where it meets a double.
  Expr(double number);
  // NOLINTEND(google-explicit-constructor)
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  const Node& node() const { return *node_; }

 private:
  static Expr of_integer(std::int64_t number);

  std::shared_ptr<const Node> node_;
};

/// The operator or function that the tile language spells `name`, such as "atan2" or "<<".
Expr apply(const std::string& name, std::initializer_list<Expr> operands);

/// Integers divide as in C++.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
inline Expr operator+(const Expr& a, const Expr& b) { return te::apply("+", {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return te::apply("-", {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return te::apply("*", {a, b}); }
inline Expr operator-(const Expr& a) { return te::apply("neg", {a}); }
inline Expr operator==(const Expr& a, const Expr& b) { return te::apply("==", {a, b}); }
inline Expr operator!=(const Expr& a, const Expr& b) { return te::apply("!=", {a, b}); }
inline Expr operator<(const Expr& a, const Expr& b) { return te::apply("<", {a, b}); }
inline Expr operator<=(const Expr& a, const Expr& b) { return te::apply("<=", {a, b}); }
inline Expr operator>(const Expr& a, const Expr& b) { return te::apply(">", {a, b}); }
inline Expr operator>=(const Expr& a, const Expr& b) { return te::apply(">=", {a, b}); }
inline Expr operator&&(const Expr& a, const Expr& b) { return te::apply("and", {a, b}); }
inline Expr operator||(const Expr& a, const Expr& b) { return te::apply("or", {a, b}); }
inline Expr operator!(const Expr& a) { return te::apply("not", {a}); }

inline Expr minimum(const Expr& a, const Expr& b) { return te::apply("min", {a, b}); }
inline Expr maximum(const Expr& a, const Expr& b) { return te::apply("max", {a, b}); }
inline Expr clamp(const Expr& x, const Expr& low, const Expr& high) { return te::apply("clamp", {x, low, high}); }
inline Expr pow(const Expr& x, const Expr& power) { return te::apply("pow", {x, power}); }
inline Expr abs(const Expr& x) { return te::apply("abs", {x}); }
inline Expr floor(const Expr& x) { return te::apply("floor", {x}); }
inline Expr ceil(const Expr& x) { return te::apply("ceil", {x}); }
inline Expr exp(const Expr& x) { return te::apply("exp", {x}); }
inline Expr log(const Expr& x) { return te::apply("log", {x}); }
inline Expr sqrt(const Expr& x) { return te::apply("sqrt", {x}); }
inline Expr rsqrt(const Expr& x) { return te::apply("rsqrt", {x}); }
inline Expr sin(const Expr& x) { return te::apply("sin", {x}); }
inline Expr cos(const Expr& x) { return te::apply("cos", {x}); }
inline Expr tanh(const Expr& x) { return te::apply("tanh", {x}); }
inline Expr erf(const Expr& x) { return te::apply("erf", {x}); }
inline Expr sigmoid(const Expr& x) { return te::apply("sigmoid", {x}); }

/// It may guard a read that would be out of range.
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr cast(ElementType type, const Expr& value);
template <class T>
Expr cast(const Expr& value) {
  return cast(ElementTypeOf<T>(), value);
}

/// An index that a reduction runs over.
class Axis : public Expr {
 private:
  explicit Axis(std::shared_ptr<const Node> node) : Expr(std::move(node)) {}
  friend Axis reduce_axis(std::size_t extent, const std::string& name);
};

/// From 0 up to `extent`.
Axis reduce_axis(std::size_t extent, const std::string& name = "k");

/// It is no `Expr`, because it must be the whole body of a `compute`. It works in the type of its term.
struct Reduction {
  enum class Kind : std::uint8_t { Sum, Min, Max };

  Kind kind;
  Expr term;
  std::vector<Axis> axes;
};

template <class... More>
Reduction sum(const Expr& term, const Axis& axis, const More&... more) {
  return {Reduction::Kind::Sum, term, {axis, more...}};
}
template <class... More>
Reduction min(const Expr& term, const Axis& axis, const More&... more) {
  return {Reduction::Kind::Min, term, {axis, more...}};
}
template <class... More>
Reduction max(const Expr& term, const Axis& axis, const More&... more) {
  return {Reduction::Kind::Max, term, {axis, more...}};
}

using Indices = std::vector<Expr>;

/// An input or a computed tensor. It holds no data.
class Tensor {
 public:
  struct Node;

  explicit Tensor(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  const Shape& shape() const;
  Expr operator()(const Indices& indices) const;
  template <class... Index, std::enable_if_t<(std::is_convertible_v<Index, Expr> && ...), int> = 0>
  Expr operator()(const Index&... indices) const {
    return (*this)(Indices{Expr(indices)...});
  }
  const Node& node() const { return *node_; }

 private:
  std::shared_ptr<const Node> node_;
};

Tensor placeholder(ElementType type, const Shape& shape, const std::string& name);
template <class T = float>
Tensor placeholder(const Shape& shape, const std::string& name = "input") {
  return placeholder(ElementTypeOf<T>(), shape, name);
}

namespace detail {

constexpr std::size_t kMaxListedIndices = 8;

/// `taken` is how many indices the user's function takes.
Indices indices_for(const Shape& shape, std::size_t taken, const std::string& name);
Tensor define(const Shape& shape, const Indices& indices, const Expr& element, const std::string& name);
Tensor define(const Shape& shape, const Indices& indices, const Reduction& element, const std::string& name);

template <std::size_t>
using IndexAt = const Expr&;

/// Adds one position at a time, until the function can be called.
template <class Element, std::size_t... At>
Tensor compute_listed(const Shape& shape, const Element& element, const std::string& name,
                      std::index_sequence<At...> /*positions*/) {
  if constexpr (std::is_invocable_v<const Element&, IndexAt<At>...>) {
    const Indices indices = indices_for(shape, sizeof...(At), name);
    return define(shape, indices, element(indices[At]...), name);
  } else if constexpr (sizeof...(At) < kMaxListedIndices) {
    return compute_listed(shape, element, name, std::make_index_sequence<sizeof...(At) + 1>());
  } else {
    static_assert(std::is_invocable_v<const Element&, const Indices&>,
                  "the function must take a te::Expr for each dimension, or one te::Indices");
    const Indices indices = indices_for(shape, shape.size(), name);
    return define(shape, indices, element(indices), name);
  }
}

}  // namespace detail

/// The tensor whose elements `element` gives. That takes an `Expr` for each dimension, or all of them as `Indices`,
/// and returns an `Expr` or a `Reduction`. It is called once, now.
template <class Element>
Tensor compute(const Shape& shape, const Element& element, const std::string& name = "compute") {
  return detail::compute_listed(shape, element, name, std::index_sequence<>());
}

struct CompileOptions {
  /// For messages.
  std::string name = "expression";
  JITConfig config;
  /// Time the candidates of `config` on made-up inputs, if `GlobalJITConfig` allows that.
  bool tune = false;
};

/// A compiled computation. Any number of threads may call it at once, and copies share the code.
class Kernel {
 public:
  class Code;

  /// For the current device. Each call takes `arguments` in order, and writes those that are computed. A failure leaves
  /// the kernel as it was; after `COMPILATION_TIMEOUT` the work goes on, so a later attempt finds it in the cache.
  StatusCode Compile(const std::vector<Tensor>& arguments, const CompileOptions& options = {});
  bool IsCompiled() const { return code_ != nullptr; }

  /// An empty output is given its shape, and a tensor of shape {1} stands for one of no dimensions. It does not wait
  /// for the GPU.
  template <class... Tensors>
  StatusCode operator()(Tensors&... tensors) const {
    const std::initializer_list<Operand> operands = {operand(tensors)...};
    return Call(operands.begin(), operands.size());
  }

 private:
  friend class ExpressionPlugin;

  struct Operand {
    const TensorBase* tensor;
    /// Null if the caller's tensor is const.
    TensorBase* writable;
  };

  static Operand operand(const TensorBase& tensor) { return {&tensor, nullptr}; }
  static Operand operand(TensorBase& tensor) { return {&tensor, &tensor}; }
  StatusCode Call(const Operand* operands, std::size_t count) const;

  std::shared_ptr<const Code> code_;
};

/// A plugin that is only a definition. It compiles a kernel for each set of input shapes that it meets.
class ExpressionPlugin : public IJITPlugin {
 public:
  ExpressionPlugin();
  ~ExpressionPlugin() override;

  /// The outputs, from the inputs. It is called again only for new shapes or settings, so whatever else it reads, such
  /// as an attribute of the operator, must not change.
  virtual std::vector<Tensor> Define(const std::vector<Tensor>& inputs) = 0;

  StatusCode Compile(const JITConfig& config) override;
  StatusCode Execute(const std::vector<jit::Tensor<float>>& inputs, std::vector<jit::Tensor<float>>& outputs) override;
  void Optimize(const PerformanceProfile& profile) override;
  void Cleanup() override;
  /// Whether the latest shapes have a kernel.
  bool IsCompiled() const override;
  PerformanceProfile GetPerformanceProfile() const override;
  /// The bytes of code that it holds.
  std::size_t GetMemoryUsage() const override;

 private:
  struct Kernels;

  std::unique_ptr<Kernels> kernels_;
};

}  // namespace tilewright::jit::te
