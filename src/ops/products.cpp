#include "ops/products.h"

#include <algorithm>

#include "frontend/scalars.h"
#include "ops/stages.h"

namespace tw::ops {
namespace {

/// An operand as a batch of matrices. A vector has only the summed dimension.
struct Factor {
  Tensor tensor;
  bool summed_is_last = false;

  [[nodiscard]] bool is_vector() const { return tensor.shape().size() == 1; }
  [[nodiscard]] Shape batch() const { return {tensor.shape().begin(), tensor.shape().end() - (is_vector() ? 1 : 2)}; }
  [[nodiscard]] Expr summed_size() const { return tensor.shape().end()[is_vector() || summed_is_last ? -1 : -2]; }
  [[nodiscard]] Expr free_size() const { return tensor.shape().end()[summed_is_last ? -2 : -1]; }

  [[nodiscard]] Expr element(const Indices& batch_at, const Expr& free, const Expr& summed) const {
    if (is_vector()) return tensor({summed});
    Indices at = broadcast_indices(batch(), batch_at);
    at.insert(at.end(), {summed_is_last ? free : summed, summed_is_last ? summed : free});
    return tensor(at);
  }
};

Tensor multiply(const std::string& name, const Tensor& a, const Tensor& b, const Product& product) {
  if (a.shape().empty() || b.shape().empty()) {
    reject(name, "{} and {} must each have a dimension to sum over", describe(a), describe(b));
  }
  const Factor left{a, !product.transpose_a};
  const Factor right{b, product.transpose_b};
  if (!same_size(left.summed_size(), right.summed_size())) {
    reject(name, "{} and {} differ in the size that is summed over: {} and {}", describe(a), describe(b),
           describe({left.summed_size()}), describe({right.summed_size()}));
  }
  Shape shape = broadcast_shapes(name, left.batch(), right.batch());
  const ptrdiff_t batch_rank = std::ssize(shape);
  if (!left.is_vector()) shape.push_back(left.free_size());
  if (!right.is_vector()) shape.push_back(right.free_size());
  if (product.addend) require_broadcasts(name, *product.addend, shape);

  const DType dtype = product.dtype.value_or(frontend::promote(a.dtype(), b.dtype()));
  const DType wide = sum_type(a.dtype(), b.dtype(), dtype);
  const bool is_final = wide == dtype && !product.alpha && !product.addend;
  const te::Axis k = te::reduce_axis(left.summed_size());
  Tensor sums = sum_of(is_final ? name : name + "_sum", shape, wide, {k}, [&](const Indices& at) {
    const Indices batch_at(at.begin(), at.begin() + batch_rank);
    const Expr row = left.is_vector() ? Expr() : at.begin()[batch_rank];
    const Expr column = right.is_vector() ? Expr() : at.back();
    return cast(wide, left.element(batch_at, row, k->var)) * cast(wide, right.element(batch_at, column, k->var));
  });
  if (is_final) return sums;

  // Sums of integers may still be scaled by floats.
  DType common = product.addend ? frontend::promote(wide, sum_type(product.addend->dtype())) : wide;
  for (const Expr& factor : {product.alpha, product.beta}) {
    if (factor && !is_float(common)) common = frontend::promote(common, sum_type(factor->dtype));
  }
  const auto scaled = [&](const Expr& factor, const Expr& value) {
    return factor ? cast(common, factor) * cast(common, value) : cast(common, value);
  };
  // A factor of 0 drops its term. One from a tensor keeps a finite term, which is its gradient.
  const auto counts = [&](const Expr& factor, const Expr& term) {
    if (!factor) return boolean(true);
    const Expr is_harmless =
        factor->reads_memory && is_float(common) ? make(Op::IsFinite, {cast(common, term)}) : boolean(false);
    return either(cast(DType::Bool, factor), is_harmless);
  };
  return compute(name, shape, [&](const Indices& at) {
    const Expr value = select(counts(product.alpha, sums(at)), scaled(product.alpha, sums(at)), constant({common, 0}));
    if (!product.addend) return cast(dtype, value);
    const Expr addend = (*product.addend)(broadcast_indices(product.addend->shape(), at));
    return cast(dtype, select(counts(product.beta, addend), value + scaled(product.beta, addend), value));
  });
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, const Product& product) { return multiply("matmul", a, b, product); }

Tensor dense(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias, std::optional<DType> dtype) {
  require_rank("dense", weight, 2);
  if (bias) require_shape("dense", *bias, {weight.shape()[0]});
  return multiply("dense", x, weight, {.transpose_b = true, .dtype = dtype, .addend = bias});
}

Tensor batch_matmul(const Tensor& a, const Tensor& b, const Product& product) {
  require_rank("batch_matmul", a, 3);
  require_rank("batch_matmul", b, 3);
  return multiply("batch_matmul", a, b, product);
}

}  // namespace tw::ops
