#include <algorithm>

#include "support/error.h"
#include "targets/cpu/product.h"

namespace tw::cpu {
namespace {

/// Each element of `c` gets a vector of partial sums. `b` has a row for each column of `c`.
Block micro_kernel(const Matrix& a, const Matrix& b, const Matrix& c, const Expr& clear, const Multiplier& multiplier,
                   const Facts& facts) {
  const int lanes = multiplier.lanes;
  const DType dtype = multiplier.sum;
  const int elements = lanes * multiplier.group();
  // A bias goes on B. One more column, of biased zeros, measures what it adds.
  const int64_t columns = c.columns() + (multiplier.is_biased() ? 1 : 0);
  const Buffer sums = make_tile("sums", dtype, Scope::Local, {c.rows() * columns * lanes});
  const auto sum = [&](int64_t i, int64_t j, int first, int count) {
    return place(sums, {ramp(integer((i * columns + j) * lanes + first), integer(1), count)});
  };
  const auto for_each_sum = [&](const std::function<void(int64_t, int64_t)>& body) {
    for (int64_t i = 0; i < c.rows() * columns; ++i) body(i / columns, i % columns);
  };
  const auto sum_loop = [&](bool is_inside) {
    return in_pieces("k", a.columns(), elements, [&](const Expr& k, int64_t count) {
      const Expr along = ramp(k, integer(1), elements);
      const Expr wanted = count < elements ? lt(ramp(integer(0), integer(1), elements), count) : boolean(true);
      Block step;
      const auto read_rows = [&](const Matrix& matrix) {
        std::vector<Expr> rows;
        for (int64_t i = 0; i < matrix.rows(); ++i) {
          const Expr value =
              is_inside ? load(matrix.at(integer(i), along, wanted)) : matrix.read(integer(i), along, wanted);
          rows.push_back(make_var("row", multiplier.element(), elements));
          step.push_back(make_stmt(Let{rows.back(), cast(multiplier.element(), value)}));
        }
        return rows;
      };
      const std::vector<Expr> left = read_rows(a);
      std::vector<Expr> right = read_rows(b);
      if (multiplier.is_biased()) {
        right.push_back(broadcast(integer(0, multiplier.element()), elements));
        for (Expr& row : right) row = row ^ INT8_MIN;
      }
      for_each_sum([&](int64_t i, int64_t j) {
        const Expr cell = sum(i, j, 0, lanes);
        step.push_back(assign(cell, multiplier.add_product(load(cell), right[j], left[i])));
      });
      return step;
    });
  };

  Block result = {make_stmt(Allocate{sums})};
  for_each_sum([&](int64_t i, int64_t j) {
    result.push_back(assign(sum(i, j, 0, lanes), broadcast(integer(0, dtype), lanes)));
  });
  const Expr is_inside = facts.simplify(both(a.all_exist(), b.all_exist()));
  append(result, branch_on(is_inside, sum_loop(true)));
  append(result, branch_on(negation(is_inside), sum_loop(false)));
  for_each_sum([&](int64_t i, int64_t j) {
    if (j == c.columns()) return;
    if (multiplier.is_biased())
      result.push_back(assign(sum(i, j, 0, lanes), load(sum(i, j, 0, lanes)) - load(sum(i, c.columns(), 0, lanes))));
    for (int half = lanes / 2; half > 0; half /= 2) {
      result.push_back(assign(sum(i, j, 0, half), load(sum(i, j, 0, half)) + load(sum(i, j, half, half))));
    }
    const Expr cell = c.at(integer(i), integer(j), c.exists(integer(i), integer(j)));
    const Expr old = select(clear, integer(0, dtype), cast(dtype, load(cell)));
    result.push_back(assign(cell, cast(c.dtype(), old + load(sum(i, j, 0, 1)))));
  });
  return result;
}

}  // namespace

Block lower_inner_products(const Product& product, const Facts& facts, const Job& job) {
  // Memory sets the pace here, so a search for the floats that a dot instruction flushes would gain nothing.
  const Multiplier multiplier(job.machine, product.a.dtype(), product.c.dtype(), !is_float(product.a.dtype()));
  const int64_t rows = std::min(product.c.rows(), kMostInnerProductRows);
  // Half the registers hold sums. Each row of B is a stream from memory, and a core follows only so many.
  const int64_t columns = std::min({product.c.columns(), job.machine.vector_registers() / 2 / rows, int64_t{8}});
  job.context.note(product.span, "gemm",
                   fmt::format("micro-kernel of {} by {} inner products, in vectors of {} {}", rows, columns,
                               multiplier.lanes, name_of(multiplier.sum)));
  return in_pieces("row", product.c.rows(), rows, [&](const Expr& row, int64_t height) {
    return in_pieces("column", product.c.columns(), columns, [&](const Expr& column, int64_t width) {
      const Matrix box = product.c.part(row, column, height, width);
      return branch_on(box.starts_in_time(),
                       micro_kernel(product.a.strip(row, height), product.b.transposed().strip(column, width), box,
                                    product.clear, multiplier, facts));
    });
  });
}

}  // namespace tw::cpu
