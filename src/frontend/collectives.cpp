#include "frontend/collectives.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>
#include <utility>

#include "frontend/buffers.h"
#include "frontend/scalars.h"
#include "ir/printer.h"

namespace tw::frontend {
namespace {

constexpr int kShuffleLanes = 32;
constexpr std::string_view kAllReduce = "T.tvm_thread_allreduce";

/// The threads that are known to reach a statement together.
enum class Company : uint8_t { None, Warp, Block };

class CompanyFinder {
 public:
  CompanyFinder(const Builder& builder, const Kernel& kernel) : builder_(builder), kernel_(kernel) {}

  Company run(const std::vector<OpenScope>& scopes) {
    Company company = kernel_.threads % kShuffleLanes == 0 ? Company::Block : Company::None;
    for (const OpenScope& scope : scopes) {
      if (scope.header) {
        for_each_expr(make_stmt(*scope.header), [&](const Expr& expr) { company = std::min(company, agree_on(expr)); });
      }
      for (const auto& [position, snapshot] : scope.snapshots) step_over(snapshot);
      for (const Stmt& stmt : scope.body) step_over(stmt);
    }
    return company;
  }

 private:
  [[nodiscard]] bool is_unknown(const Expr& expr) const {
    return any_of(expr, [&](const Expr& part) {
      return varying_.contains(part) || part->op == Op::Extern ||
             (part->op == Op::Place && part->buffer->scope == Scope::Local);
    });
  }

  void step_over(const Stmt& stmt) {
    const auto* let = as<Let>(stmt);
    if (let != nullptr && !is_unknown(let->value) && !uses(let->value, kernel_.thread)) return;
    for (const Var& var : defined_vars(stmt)) varying_.insert(var);
  }

  [[nodiscard]] Company agree_on(const Expr& written) const {
    const Expr expr = builder_.expand(written);
    if (is_unknown(expr)) return Company::None;
    if (!uses(expr, kernel_.thread)) return Company::Block;
    const auto in_thread = [&](int thread) { return substitute(expr, {{kernel_.thread, integer(thread)}}); };
    for (int thread = 0; thread < kernel_.threads; ++thread) {
      if (in_thread(thread) != in_thread(thread - thread % kShuffleLanes)) return Company::None;
    }
    return Company::Warp;
  }

  const Builder& builder_;
  const Kernel& kernel_;
  std::unordered_set<Expr, ExprHash> varying_;
};

Company company_here(Builder& builder, std::string_view what) {
  require_whole_block(builder, what);
  return CompanyFinder(builder, builder.launch(what).kernel).run(builder.scopes());
}

Expr from_lane(Builder& builder, const Expr& value, const Expr& mask) {
  Var other = make_var("other", value->dtype);
  builder.emit(Instruction{Opcode::ShuffleXor, {value, mask}, other});
  return other;
}

/// A shared array, to which each thread gives its value.
Buffer publish(Builder& builder, const Kernel& kernel, const Expr& value) {
  // Neighbouring threads cannot write the halves of a byte.
  const DType dtype = bits(value->dtype) < 8 ? DType::F32 : value->dtype;
  Buffer shared = allocate(builder, "exchange", dtype, {integer_literal(kernel.threads)}, Scope::Shared);
  builder.emit(Store{place(shared, {kernel.thread}), cast(dtype, value)});
  return shared;
}

class AllReduction {
 public:
  AllReduction(Builder& builder, std::vector<Expr> totals, const Combine& combine)
      : builder_(builder), kernel_(builder.launch(kAllReduce).kernel), totals_(std::move(totals)), combine_(combine) {}

  /// Joins over the `count` threads that lie `stride` apart.
  void along(int64_t stride, int64_t count, Company company) {
    int64_t lanes = kShuffleLanes % stride == 0 ? std::gcd(count, kShuffleLanes / stride) : 1;
    // A branch that only some warps take is cut at the barrier, which cannot be done around a shuffle.
    if (company < (lanes == count ? Company::Warp : Company::Block)) lanes = 1;
    for (int64_t bit = 1; bit < lanes; bit *= 2) join_with_lane(bit * stride);
    if (lanes < count) join_through_shared(stride, count, lanes);
  }

  [[nodiscard]] Values totals() const { return values_of(totals_); }

 private:
  static Values values_of(const std::vector<Expr>& exprs) {
    Values values;
    for (const Expr& expr : exprs) values.push_back(pure_value(expr));
    return values;
  }

  std::vector<Expr> joined(const std::vector<Expr>& low, const std::vector<Expr>& high) {
    const Values results = combine_(values_of(low), values_of(high));
    if (results.size() != low.size()) {
      builder_.fail("{} joins {} value(s), but the function of T.comm_reducer gives {}", kAllReduce, low.size(),
                    results.size());
    }
    std::vector<Expr> exprs;
    exprs.reserve(low.size());
    for (size_t i = 0; i < low.size(); ++i) {
      exprs.push_back(builder_.snapshot("total", read_as(builder_, low[i]->dtype, results[i])));
    }
    return exprs;
  }

  /// Both lanes join the same operands in the same order, so they agree even on ties.
  void join_with_lane(int64_t mask) {
    const Expr is_low = eq(kernel_.thread / mask % 2, 0);
    std::vector<Expr> low;
    std::vector<Expr> high;
    for (const Expr& own : totals_) {
      const Expr other = from_lane(builder_, own, integer(mask));
      low.push_back(builder_.snapshot("low", select(is_low, own, other)));
      high.push_back(builder_.snapshot("high", select(is_low, other, own)));
    }
    totals_ = joined(low, high);
  }

  void join_through_shared(int64_t stride, int64_t count, int64_t lanes) {
    constexpr int64_t kMostUnrolled = 32;
    const Expr first = kernel_.thread - kernel_.thread / stride % count * stride;
    std::vector<Buffer> shared;
    std::vector<Expr> running;
    for (const Expr& own : totals_) {
      shared.push_back(publish(builder_, kernel_, own));
      running.push_back(
          place(allocate(builder_, "total", own->dtype, {integer_literal(1)}, Scope::Local), {integer(0)}));
    }
    const auto part_of = [&](size_t i, const Expr& part) {
      return cast(totals_[i]->dtype, load(place(shared[i], {first + part * (lanes * stride)})));
    };
    for (size_t i = 0; i < running.size(); ++i) builder_.emit(Store{running[i], part_of(i, integer(0))});

    const int64_t parts = count / lanes;
    const Value part = begin_for(builder_, parts <= kMostUnrolled ? LoopKind::Unrolled : LoopKind::Serial,
                                 integer_literal(1), integer_literal(parts), integer_literal(1), 0, "part");
    std::vector<Expr> low;
    std::vector<Expr> high;
    for (size_t i = 0; i < running.size(); ++i) {
      low.push_back(builder_.snapshot("low", load(running[i])));
      high.push_back(builder_.snapshot("high", part_of(i, part.expr)));
    }
    const std::vector<Expr> results = joined(low, high);
    for (size_t i = 0; i < running.size(); ++i) builder_.emit(Store{running[i], results[i]});
    end_scope(builder_);
    for (size_t i = 0; i < running.size(); ++i) totals_[i] = builder_.snapshot("total", load(running[i]));
  }

  Builder& builder_;
  const Kernel& kernel_;
  std::vector<Expr> totals_;
  const Combine& combine_;
};

int axis_of(Builder& builder, const Value& index) {
  for (int axis = 0; axis < 3; ++axis) {
    if (thread_axis(builder, axis).first.expr == builder.expand(index.expr)) return axis;
  }
  builder.fail("{} joins along a thread index, such as T.get_thread_binding(0), but got `{}`", kAllReduce,
               to_string(builder.expand(index.expr)));
}

}  // namespace

Values all_reduce(Builder& builder, const Values& values, const Value& condition, const Values& identities,
                  const Values& axes, const Combine& combine) {
  const Company company = company_here(builder, kAllReduce);
  if (identities.size() != values.size()) {
    builder.fail("{} joins {} value(s), but T.comm_reducer has {} identities", kAllReduce, values.size(),
                 identities.size());
  }
  std::vector<Expr> given;
  for (size_t i = 0; i < values.size(); ++i) {
    const Expr value = builder.read(values[i]);
    const Expr identity = read_as(builder, value->dtype, identities[i]);
    given.push_back(builder.snapshot("given", select(read_as(builder, DType::Bool, condition), value, identity)));
  }
  std::set<int> chosen;
  for (const Value& index : axes) {
    // An axis of one thread has the index 0.
    if (!is_int(index.expr, 0)) chosen.insert(axis_of(builder, index));
  }
  const std::array<int, 3> threads = builder.launch(kAllReduce).threads;
  AllReduction reduction(builder, std::move(given), combine);
  int64_t stride = 1;
  int64_t count = 1;
  // Neighbouring axes are joined as one.
  for (int axis = 0; axis < 3; ++axis) {
    if (!chosen.contains(axis)) {
      reduction.along(stride, count, company);
      stride *= std::exchange(count, 1) * threads.at(axis);
    } else {
      count *= threads.at(axis);
    }
  }
  reduction.along(stride, count, company);
  return reduction.totals();
}

Value warp_shuffle(Builder& builder, const Value& value, const Value& lane, const Value& width) {
  constexpr std::string_view kWhat = "T.tvm_warp_shuffle";
  const Company company = company_here(builder, kWhat);
  const int64_t lanes = read_constant(builder, width, "the width of a shuffle");
  if (lanes < 1 || lanes > kShuffleLanes || !std::has_single_bit(static_cast<uint64_t>(lanes))) {
    builder.fail("{}: the width must be a power of two up to {}, but is {}", kWhat, kShuffleLanes, lanes);
  }
  const Kernel& kernel = builder.launch(kWhat).kernel;
  const Expr own = builder.snapshot("given", builder.read(value));
  const Expr source = cast(DType::I32, read_index(builder, lane, "a lane"));
  const Expr mask = builder.snapshot("lane_mask", binary(Op::BitAnd, source ^ kernel.thread, lanes - 1));
  if (company != Company::None) return pure_value(from_lane(builder, own, mask));
  const Buffer shared = publish(builder, kernel, own);
  const Expr other = load(place(shared, {minimum(kernel.thread ^ mask, kernel.threads - 1)}));
  return pure_value(builder.snapshot("other", cast(own->dtype, other)));
}

}  // namespace tw::frontend
