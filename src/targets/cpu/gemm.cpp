#include <algorithm>
#include <limits>

#include "ir/walk.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/cpu/loops.h"
#include "targets/cpu/tiles.h"
#include "transform/expand_tiles.h"

namespace tw::cpu {
namespace {

/// The box of the result that a micro-kernel holds in registers.
struct RegisterTile {
  int64_t rows = 1;
  int64_t vectors = 1;
};

/// For one step of the sum, on a core that issues two multiply-adds and two loads a cycle. The last term prefers the
/// tile that loads less.
double step_cycles(int64_t rows, int64_t vectors) {
  constexpr double kLatency = 4;
  if (rows == 0 || vectors == 0) return 0;
  const auto loads = static_cast<double>(rows + vectors);
  return std::max({static_cast<double>(rows * vectors) / 2, loads / 2, kLatency}) + loads / 8;
}

RegisterTile choose_tile(int64_t rows, int64_t vectors, const llvm::Machine& machine) {
  RegisterTile best;
  double least = std::numeric_limits<double>::infinity();
  // Beside the sums there is a row of B, an element of A and, with no fused multiply-add, a product.
  const int64_t registers = machine.vector_registers() - (machine.has_fma() ? 1 : 2);
  for (int64_t wide = 1; wide <= vectors; ++wide) {
    for (int64_t tall = 1; tall <= rows && (tall + 1) * wide <= registers; ++tall) {
      const auto column_cycles = [&](int64_t width) {
        const int64_t whole_tiles = rows / tall;
        return static_cast<double>(whole_tiles) * step_cycles(tall, width) + step_cycles(rows % tall, width);
      };
      const int64_t whole_columns = vectors / wide;
      const double cycles = static_cast<double>(whole_columns) * column_cycles(wide) + column_cycles(vectors % wide);
      if (cycles < least) {
        least = cycles;
        best = {tall, wide};
      }
    }
  }
  return best;
}

DType sum_type(DType result) {
  if (is_float(result)) return accumulator_type(result);
  return bits(result) == 64 ? DType::I64 : DType::I32;
}

class GemmLowering {
 public:
  GemmLowering(const Stmt& stmt, const Lookahead& lookahead, const Job& job)
      : stmt_(stmt),
        lookahead_(lookahead),
        job_(job),
        gemm_(*as<Gemm>(map_exprs(stmt, [&](const Expr& expr) { return read_once(expr); }))),
        dtype_(sum_type(gemm_.c.buffer->dtype)),
        lanes_(job.machine.lanes(dtype_)),
        tile_(choose_tile(gemm_.m(), ceil_div(gemm_.n(), lanes_), job.machine)) {}

  Block run() {
    const Region a = prepare(gemm_.a, false);
    const Region b = prepare(gemm_.b, gemm_.transpose_b);
    const int64_t m = gemm_.m();
    const int64_t n = gemm_.n();
    const int64_t width = tile_.vectors * lanes_;
    const int64_t whole_rows = m / tile_.rows;
    // One panel of B stays in the nearest cache while all of A passes by.
    const auto panel = [&](const Expr& index, int64_t columns) {
      Block result = repeat("row", integer(whole_rows), [&](const Expr& i) {
        return micro_kernel(a, b, i * tile_.rows, tile_.rows, index * width, columns, index * whole_rows + i);
      });
      append(result, micro_kernel(a, b, integer(whole_rows * tile_.rows), m % tile_.rows, index * width, columns, {}));
      return result;
    };
    append(result_, repeat("panel", integer(n / width), [&](const Expr& j) { return panel(j, width); }));
    if (n % width != 0) append(result_, panel(integer(n / width), n % width));

    job_.context.note(
        stmt_->span, "gemm",
        fmt::format("micro-kernel of {} rows by {} vectors of {} {}{}", tile_.rows, tile_.vectors, lanes_,
                    name_of(dtype_), lookahead_.regions.empty() ? "" : "; it prefetches the next step's tiles"));
    // A scope of its own lets the next product use the same memory.
    return scoped(result_);
  }

 private:
  Expr read_once(const Expr& expr) {
    if (!expr->reads_memory) return expr;
    Var var = make_var("operand", expr->dtype);
    result_.push_back(make_stmt(Let{var, expr}));
    return var;
  }

  /// The operand in the type of the sums, and safe from writes to the result.
  Region prepare(const Region& operand, bool transposing) {
    if (!transposing && operand.buffer->dtype == dtype_ && root(operand.buffer) != root(gemm_.c.buffer)) return operand;
    int64_t rows = operand.extents[operand.extents.size() - 2];
    int64_t columns = operand.extents.back();
    if (transposing) std::swap(rows, columns);
    // An odd number of vectors to a row spreads a column over all the cache's sets.
    const int64_t pitch = (ceil_div(columns, lanes_) | 1) * lanes_;
    const Buffer packed = make_tile(operand.buffer->name + "_packed", dtype_, Scope::Shared, {rows, pitch});
    result_.push_back(make_stmt(Allocate{packed}));
    job_.context.note(stmt_->span, "gemm",
                      fmt::format("'{}' is first {} as {}", operand.buffer->name, transposing ? "transposed" : "copied",
                                  name_of(dtype_)));
    if (transposing) {
      append(result_, transpose(operand, packed, job_.machine));
    } else {
      const Var i = make_var("row");
      const Var j = make_var("column");
      const Stmt copy = assign(place(packed, {i, j}), cast(dtype_, load(matrix_place(operand, i, j))));
      result_.push_back(make_stmt(Parallel{{i, j}, {integer(rows), integer(columns)}, {copy}}));
    }
    return Region::whole(packed);
  }

  [[nodiscard]] Expr multiply_add(const Expr& a, const Expr& b, const Expr& sum) const {
    return is_float(dtype_) && job_.machine.has_fma() ? make(Op::Fma, {a, b, sum}) : a * b + sum;
  }

  /// Prefetches go a few at a time between the steps, since a burst of them stalls the core until memory answers.
  [[nodiscard]] Block sum_loop(const Var& k, const Block& step, const Expr& share) const {
    constexpr int64_t kStepsPerPrefetch = 8;
    const int64_t length = std::min(gemm_.k(), kStepsPerPrefetch);
    const int64_t runs = share && !lookahead_.regions.empty() && length > 0 ? gemm_.k() / length : 0;
    const int64_t sharers = ceil_div(gemm_.n(), tile_.vectors * lanes_) * (gemm_.m() / tile_.rows);
    const auto steps = [&](const Expr& first, int64_t count) {
      return repeat("k", integer(count), [&](const Expr& i) { return scoped(substitute(step, {{k, first + i}})); });
    };
    Block result = repeat("run", integer(runs), [&](const Expr& run) {
      Block body = prefetch_share(lookahead_, share * runs + run, sharers * runs);
      append(body, steps(run * length, length));
      return body;
    });
    append(result, steps(integer(runs * length), gemm_.k() - runs * length));
    return result;
  }

  /// `share` numbers the micro-kernels that prefetch, and is null for any other.
  [[nodiscard]] Block micro_kernel(const Region& a, const Region& b, const Expr& row, int64_t rows, const Expr& column,
                                   int64_t columns, const Expr& share) const {
    if (rows == 0) return {};
    const int64_t vectors = ceil_div(columns, lanes_);
    const Buffer sums = make_tile("sums", dtype_, Scope::Local, {rows * vectors * lanes_});
    const auto vector = [&](const Expr& first) { return ramp(first, integer(1), lanes_); };
    const auto sum = [&](int64_t i, int64_t v) { return place(sums, {vector(integer((i * vectors + v) * lanes_))}); };
    const auto in_row = [&](const Region& matrix, const Expr& i, int64_t v) {
      const int64_t left = columns - v * lanes_;
      return matrix_place(matrix, i, vector(column + v * lanes_),
                          left < lanes_ ? lt(vector(integer(0)), left) : Expr());
    };

    const Var k = make_var("k");
    Block step;
    std::vector<Var> b_row;
    for (int64_t v = 0; v < vectors; ++v) {
      b_row.push_back(make_var("b", dtype_, lanes_));
      step.push_back(make_stmt(Let{b_row.back(), load(in_row(b, k, v))}));
    }
    Block clear;
    Block fetch;
    Block finish;
    for (int64_t i = 0; i < rows; ++i) {
      const Var element = make_var("a", dtype_, lanes_);
      const Expr source = gemm_.transpose_a ? matrix_place(a, k, row + i) : matrix_place(a, row + i, k);
      step.push_back(make_stmt(Let{element, broadcast(load(source), lanes_)}));
      for (int64_t v = 0; v < vectors; ++v) {
        const Expr c = in_row(gemm_.c, row + i, v);
        clear.push_back(assign(sum(i, v), broadcast(integer(0, dtype_), lanes_)));
        fetch.push_back(assign(sum(i, v), cast(dtype_, load(c))));
        step.push_back(assign(sum(i, v), multiply_add(element, b_row[v], load(sum(i, v)))));
        finish.push_back(assign(c, cast(gemm_.c.buffer->dtype, load(sum(i, v)))));
      }
    }
    Block result = {make_stmt(Allocate{sums})};
    append(result, when(gemm_.clear, clear));
    append(result, when(negation(gemm_.clear), fetch));
    append(result, sum_loop(k, step, share));
    append(result, finish);
    return result;
  }

  const Stmt& stmt_;
  const Lookahead& lookahead_;
  const Job& job_;
  Block result_;
  Gemm gemm_;
  DType dtype_;
  int lanes_;
  RegisterTile tile_;
};

}  // namespace

std::optional<Block> lower_gemm(const Stmt& stmt, const Lookahead& lookahead, const Job& job) {
  const Gemm& gemm = *as<Gemm>(stmt);
  bool cut_short = false;
  for_each_region(stmt, [&](const Region& region) {
    cut_short =
        cut_short || std::any_of(region.ends.begin(), region.ends.end(), [](const Expr& end) { return bool(end); });
  });
  const DType result = gemm.c.buffer->dtype;
  const bool plain_sum =
      bits(result) >= 8 && result != DType::Bool && (is_float(result) || !is_float(gemm.a.buffer->dtype));
  if (!cut_short && plain_sum && gemm.m() > 0 && gemm.n() > 0) return GemmLowering(stmt, lookahead, job).run();
  job.context.note(stmt->span, "gemm",
                   cut_short ? "no micro-kernel, because a slice may end early" : "no micro-kernel for this result");
  return std::nullopt;
}

}  // namespace tw::cpu
