#include "jit/definitions/definitions.h"

#include <algorithm>

#include "frontend/scalars.h"
#include "ir/walk.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/products.h"
#include "ops/reductions.h"
#include "ops/stages.h"
#include "ops/triangles.h"
#include "ops/windows.h"
#include "te/automatic/automatic.h"

namespace tw::jit {
namespace {

class Definer {
 public:
  Definer(const ProblemKey& key, Sizes sizes) : key_(key), form_(key.form), is_fixed_(sizes == Sizes::Fixed) {
    for (size_t at = 0; at < sizes_.size(); ++at)
      sizes_[at] = is_fixed_ ? ops::size_of(key.sizes[at]) : make_var(fmt::format("size{}", at));
  }

  Definition run() {
    const te::Tensor computed = result();
    definition_.arguments.emplace_back(computed);
    definition_.arguments.insert(definition_.arguments.end(), scalars_.begin(), scalars_.end());
    return definition_;
  }

 private:
  te::Tensor input(const std::string& name, const ops::Shape& shape) {
    const te::Tensor tensor = te::placeholder({.name = name}, {shape, form_.dtype});
    definition_.arguments.emplace_back(tensor);
    return tensor;
  }

  te::Tensor old_result(const ops::Shape& shape) {
    return definition_.old_result.emplace(te::placeholder({.name = "old"}, {shape, form_.result_dtype()}));
  }

  Var scalar(const std::string& name) { return scalars_.emplace_back(make_var(name, ops::sum_type(form_.dtype))); }

  /// A general kernel takes it as an argument.
  Expr flag(const std::string& name, bool value) {
    return is_fixed_ ? boolean(value) : ne(scalars_.emplace_back(make_var(name)), 0);
  }

  ops::Product product(const ops::Shape& result_shape) {
    ops::Product product{form_.transpose_a, form_.transpose_b, form_.result_dtype()};
    if (form_.scales) product.alpha = scalar("alpha");
    if (form_.accumulates) {
      product.beta = scalar("beta");
      product.addend = old_result(result_shape);
    }
    return product;
  }

  /// With no batch dimension if that is known to be 1.
  static ops::Shape matrices(const Expr& batch, const Expr& rows, const Expr& columns, bool transposed = false) {
    ops::Shape shape{transposed ? columns : rows, transposed ? rows : columns};
    if (!is_int(batch, 1)) shape.insert(shape.begin(), batch);
    return shape;
  }

  /// Broadcasts matrices whose count only the call tells: it is 1 or `batch`.
  te::Tensor spread(const te::Tensor& x, const Expr& batch) const {
    if (is_fixed_) return x;
    return ops::compute(x.name() + "_spread", {batch, x.shape()[1], x.shape()[2]},
                        [&](const ops::Indices& at) { return x({minimum(at[0], x.shape()[0] - 1), at[1], at[2]}); });
  }

  te::Tensor gemm() {
    const Expr& m = sizes_[0];
    const Expr& n = sizes_[1];
    const Expr& k = sizes_[2];
    const Expr batch = is_fixed_ ? maximum(sizes_[3], sizes_[4]) : make_var("batch");
    const te::Tensor a = spread(input("a", matrices(sizes_[3], m, k, form_.transpose_a)), batch);
    const te::Tensor b = spread(input("b", matrices(sizes_[4], k, n, form_.transpose_b)), batch);
    return ops::matmul(a, b, product(matrices(batch, m, n)));
  }

  te::Tensor gemv() {
    const te::Tensor a = input("a", matrices(integer(1), sizes_[0], sizes_[1], form_.transpose_a));
    const te::Tensor x = input("x", {sizes_[1]});
    return ops::matmul(a, x, product({sizes_[0]}));
  }

  te::Tensor square() {
    const Expr& order = sizes_[form_.on_right ? 1 : 0];
    return input("a", {order, order});
  }

  te::Tensor symm() {
    const te::Tensor a = ops::mirror(square(), flag("lower", form_.lower));
    const te::Tensor b = x(2);
    return ops::matmul(form_.on_right ? b : a, form_.on_right ? a : b, product(b.shape()));
  }

  /// On the right, x a = b is solved as its transpose.
  te::Tensor trsm() {
    const auto turned = [&](const te::Tensor& matrix) { return form_.on_right ? ops::transpose(matrix, {}) : matrix; };
    const te::Tensor a = square();
    const te::Tensor b = turned(form_.scales ? scaled(x(2)) : x(2));
    const te::Tensor solution = turned(
        ops::triangular_solve(a, b,
                              {flag("lower", form_.lower), flag("transposed", form_.transpose_a != form_.on_right),
                               flag("unit_diagonal", form_.unit_diagonal)}));
    return form_.scales ? zero_without_alpha(solution) : solution;
  }

  [[nodiscard]] std::vector<int64_t> pair_at(size_t at) const {
    ensure(is_fixed_, "a window needs fixed sizes");
    return {key_.sizes[at], key_.sizes[at + 1]};
  }
  [[nodiscard]] ops::Window window() const { return {pair_at(kStrideAt), pair_at(kPaddingAt)}; }

  /// The input `x`, whose shape is the first `rank` sizes.
  te::Tensor x(int rank) { return input("x", {sizes_.begin(), sizes_.begin() + rank}); }

  te::Tensor convolution() {
    const te::Tensor images = x(4);
    const te::Tensor weight = input("weight", {sizes_[4], sizes_[1], sizes_[kWindowSizeAt], sizes_[kWindowSizeAt + 1]});
    return ops::conv2d(images, weight, input("bias", {sizes_[4]}), {window()});
  }

  te::Tensor layer_norm() {
    const te::Tensor rows = x(2);
    const te::Tensor scale = input("scale", {sizes_[1]});
    const te::Tensor shift = input("shift", {sizes_[1]});
    return ops::variable_layer_norm(rows, scale, shift, {1}, scalar("epsilon"));
  }

  te::Tensor channel_variance(const ops::Over& others) {
    const te::Tensor batch = x(3);
    return ops::variance_about(batch, input("mean", {sizes_[1]}), others);
  }

  te::Tensor batch_norm() {
    const te::Tensor batch = x(3);
    const te::Tensor scale = input("scale", {sizes_[1]});
    const te::Tensor shift = input("shift", {sizes_[1]});
    const te::Tensor mean = input("mean", {sizes_[1]});
    const te::Tensor variance = input("variance", {sizes_[1]});
    return ops::variable_batch_norm(batch, scale, shift, mean, variance, 1, scalar("epsilon"));
  }

  te::Tensor scaled(const te::Tensor& tensor) {
    alpha_ = scalar("alpha");
    return ops::elementwise("multiply", {frontend::pure_value(alpha_), tensor});
  }

  /// As in BLAS, an alpha of 0 drops what follows from the `scaled` tensor, even if that is not finite.
  [[nodiscard]] te::Tensor zero_without_alpha(const te::Tensor& tensor) const {
    return ops::compute(tensor.name() + "_or_zero", tensor.shape(), [&](const ops::Indices& at) {
      return select(cast(DType::Bool, alpha_), tensor(at), real(0, tensor.dtype()));
    });
  }

  te::Tensor result() {
    const ops::Over rows{std::vector<int64_t>{1}};
    const ops::Over all_but_channels{std::vector<int64_t>{0, 2}};
    switch (form_.kind) {
      case Kind::Gemm:
        return gemm();
      case Kind::Gemv:
        return gemv();
      case Kind::Symm:
        return symm();
      case Kind::Convolution:
        return convolution();
      case Kind::MaxPool:
        return ops::max_pool2d(x(4), {pair_at(kWindowSizeAt), window()});
      case Kind::AveragePool:
        return ops::avg_pool2d(x(4), {pair_at(kWindowSizeAt), window()});
      case Kind::RowMax:
        return ops::max(x(2), rows);
      case Kind::RowMean:
        return ops::mean(x(2), rows);
      case Kind::Softmax:
        return ops::softmax(x(2), 1);
      case Kind::ColumnSoftmax:
        return ops::softmax(x(3), 1);
      case Kind::LayerNorm:
        return layer_norm();
      case Kind::ChannelMean:
        return ops::mean(x(3), all_but_channels);
      case Kind::ChannelVariance:
        return channel_variance(all_but_channels);
      case Kind::BatchNorm:
        return batch_norm();
      case Kind::Trsm:
        return trsm();
      case Kind::Relu:
        return ops::relu(x(1));
      case Kind::Axpy:
        return ops::add_all({zero_without_alpha(scaled(x(1))), old_result({sizes_[0]})});
      case Kind::Scal:
        return scaled(old_result({sizes_[0]}));
    }
    internal_error("a problem of no kind");
  }

  const ProblemKey& key_;
  const Form& form_;
  bool is_fixed_;
  std::array<Expr, std::tuple_size_v<decltype(ProblemKey::sizes)>> sizes_;
  Definition definition_;
  std::vector<Var> scalars_;
  Var alpha_;
};

}  // namespace

Definition define(const ProblemKey& key, Sizes sizes) { return Definer(key, sizes).run(); }

Function function_of(const ProblemKey& key, Sizes sizes, const te::Hardware& hardware) {
  auto [arguments, old_result] = define(key, sizes);
  if (!old_result) return te::schedule_automatically(name_of(key.form), arguments, hardware);

  const auto is_tensor = [](const te::Argument& argument) { return std::holds_alternative<te::Tensor>(argument); };
  const Buffer result = std::get<te::Tensor>(*std::find_if(arguments.rbegin(), arguments.rend(), is_tensor)).buffer();
  arguments.emplace_back(*old_result);
  Function function = te::schedule_automatically(name_of(key.form), arguments, hardware);
  // Only the statement that stores an element of the result reads that element's old value, so they can share memory.
  function.parameters.pop_back();
  for (Kernel& kernel : function.kernels) kernel.body = redirect(kernel.body, old_result->buffer(), result);
  return function;
}

}  // namespace tw::jit
