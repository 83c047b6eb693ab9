#include "ops/winograd.h"

#include <cmath>

#include "ir/function.h"
#include "ops/stages.h"
#include "support/arithmetic.h"

namespace tw::ops {
namespace {

using Matrix = std::vector<std::vector<double>>;
constexpr size_t kTaps = 3;

/// The coefficients, lowest first, of the polynomial with all the roots but `skipped`, and zeros up to one more than
/// there are roots.
std::vector<double> polynomial(const std::vector<double>& roots, size_t skipped) {
  std::vector<double> terms(roots.size() + 1);
  terms[0] = 1;
  for (size_t i = 0; i < roots.size(); ++i) {
    if (i == skipped) continue;
    for (size_t k = terms.size(); k-- > 0;) terms[k] = (k > 0 ? terms[k - 1] : 0) - roots[i] * terms[k];
  }
  return terms;
}

/// In one dimension, the results are `output * ((kernel * taps) .* (input * patch))`. The matrices evaluate and
/// interpolate polynomials at some points and at infinity.
struct Transforms {
  Matrix input;
  Matrix kernel;
  Matrix output;

  Transforms(std::string_view op, int64_t side) {
    if (side != 2 && side != 4) reject(op, "a square of results must have a side of 2 or 4, but has {}", side);
    // Points near 1 round far less than the usual 1 and 2, and these have exact powers.
    const auto points = side == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, 0.625, -0.625, 1.5, -1.5};
    output.resize(side);
    for (size_t j = 0; j < points.size(); ++j) {
      input.push_back(polynomial(points, j));
      double scale = 1;
      for (const double other : points) scale *= other == points[j] ? 1 : points[j] - other;
      kernel.push_back({1 / scale, points[j] / scale, points[j] * points[j] / scale});
      for (int64_t i = 0; i < side; ++i) output[i].push_back(std::pow(points[j], i));
    }
    input.push_back(polynomial(points, points.size()));
    kernel.push_back({0, 0, 1});
    for (int64_t i = 0; i < side; ++i) output[i].push_back(i + 1 == side ? 1 : 0);
  }
};

Expr weighted_sum(const std::vector<double>& weights, const std::vector<Expr>& terms) {
  Expr sum;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] == 0) continue;
    const double size = sum ? std::abs(weights[i]) : weights[i];
    const Expr term = size == 1 ? terms[i] : terms[i] * real(size, terms[i]->dtype);
    sum = !sum ? term : weights[i] > 0 ? sum + term : sum - term;
  }
  return sum;
}

/// The element of `matrix * terms` at the remainder of `index`. A schedule can unroll such a choice.
Expr product_at(const Matrix& matrix, const std::vector<Expr>& terms, const Expr& index) {
  Expr value = weighted_sum(matrix.back(), terms);
  for (auto i = std::ssize(matrix) - 2; i >= 0; --i)
    value = select(eq(index % std::ssize(matrix), i), weighted_sum(matrix[i], terms), value);
  return value;
}

/// The same for `matrix * square * transpose(matrix)`.
Expr transformed(const Matrix& matrix, const std::function<Expr(int64_t, int64_t)>& square, const Expr& row,
                 const Expr& column) {
  const int64_t size = std::ssize(matrix[0]);
  std::vector<Expr> rows;
  for (int64_t i = 0; i < size; ++i) {
    std::vector<Expr> elements(size);
    for (int64_t j = 0; j < size; ++j) elements[j] = square(i, j);
    rows.push_back(product_at(matrix, elements, column));
  }
  return product_at(matrix, rows, row);
}

void require_plane(std::string_view op, int64_t height, int64_t width) {
  if (std::min(height, width) < 1 || std::max(height, width) > kMaxDimension)
    reject(op, "the height and width must be from 1 to {}, but are {} and {}", kMaxDimension, height, width);
}

}  // namespace

std::vector<double> winograd_kernel_matrix(int64_t side) {
  const Matrix kernel = Transforms("winograd", side).kernel;
  std::vector<double> elements;
  for (const std::vector<double>& down : kernel) {
    for (const std::vector<double>& across : kernel) {
      for (size_t tap = 0; tap < kTaps * kTaps; ++tap) elements.push_back(down[tap / kTaps] * across[tap % kTaps]);
    }
  }
  return elements;
}

Tensor winograd_input(const Tensor& x, const WinogradPatches& patches) {
  const std::string name = "winograd_input";
  require_rank(name, x, 4);
  require_float(name, x);
  require_plane(name, patches.height, patches.width);
  if (std::min(patches.top, patches.left) < 0 || patches.top > patches.height + 1 || patches.left > patches.width + 1)
    reject(name, "the padding, {} and {}, must lie under the windows", patches.top, patches.left);
  const Transforms transforms(name, patches.side);
  const Expr down = size_of(ceil_div(patches.height, patches.side));
  const Expr across = size_of(ceil_div(patches.width, patches.side));
  const Expr size = size_of(patches.side + 2);
  return compute(name, {size, size, element_count({x.shape()[0], down, across}), x.shape()[3]}, [&](const Indices& at) {
    const auto element = [&](int64_t i, int64_t j) {
      const Indices pixel{at[2] / across / down, at[2] / across % down * patches.side + (i - patches.top),
                          at[2] % across * patches.side + (j - patches.left), at[3]};
      return select(in_bounds(x.buffer(), pixel), x(pixel), real(0, x.dtype()));
    };
    return transformed(transforms.input, element, at[0], at[1]);
  });
}

Tensor winograd_output(const Tensor& products, int64_t height, int64_t width) {
  const std::string name = "winograd_output";
  require_rank(name, products, 4);
  require_float(name, products);
  require_plane(name, height, width);
  const Shape& shape = products.shape();
  const int64_t side = as_int(shape[0]).value_or(0) - 2;
  const Transforms transforms(name, side);
  const Expr down = size_of(ceil_div(height, side));
  const Expr across = size_of(ceil_div(width, side));
  const Expr images = shape[2] / down / across;
  require_shape(name, products, {shape[0], shape[0], element_count({images, down, across}), shape[3]});
  return compute(name, {images, size_of(height), size_of(width), shape[3]}, [&](const Indices& at) {
    const Expr patch = (at[0] * down + at[1] / side) * across + at[2] / side;
    const auto element = [&](int64_t i, int64_t j) { return products({integer(i), integer(j), patch, at[3]}); };
    return transformed(transforms.output, element, at[1], at[2]);
  });
}

}  // namespace tw::ops
