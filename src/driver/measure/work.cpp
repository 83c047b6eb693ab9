#include "driver/measure/work.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "ir/scalar.h"
#include "ir/walk.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::driver {
namespace {

/// How many combinations of loop and block indices are gone through before the rest are sampled.
constexpr int64_t kMaxCases = 1 << 14;

int operations_in(const Expr& expr) {
  if (!is_float(expr->dtype)) return 0;
  if (expr->op == Op::Fma) return 2;
  const bool is_arithmetic = expr->op >= Op::Add && expr->op <= Op::Max;
  return is_arithmetic || expr->op >= Op::Exp ? 1 : 0;
}

/// The variables that decide how often a statement runs.
std::unordered_set<Var, ExprHash> steering_variables(const Block& body) {
  std::vector<Stmt> statements;
  visit(body, [&](const Stmt& stmt) { statements.push_back(stmt); });
  std::unordered_set<Var, ExprHash> steering;
  for (auto stmt = statements.rbegin(); stmt != statements.rend(); ++stmt) {
    const auto* let = as<Let>(*stmt);
    if (let != nullptr ? !steering.contains(let->var) : !as<For>(*stmt) && !as<If>(*stmt) && !as<Parallel>(*stmt)) {
      continue;
    }
    for_each_expr(*stmt, [&](const Expr& expr) {
      visit(expr, [&](const Expr& part) {
        if (part->op == Op::Var) steering.insert(part);
      });
    });
  }
  return steering;
}

/// Multiplies by the count of each loop, except that it goes through the values of a steering variable.
class Counter {
 public:
  Counter() = default;
  Counter(const Function& function, const runtime::Call& call) {
    for (size_t index = 0; index < function.parameters.size(); ++index) {
      if (const Var* scalar = std::get_if<Var>(&function.parameters[index])) give(*scalar, call.parameters()[index]);
    }
    for (size_t index = 0; index < function.symbols.size(); ++index)
      give(function.symbols[index], call.symbols()[index]);
  }

  void count(const Kernel& kernel) {
    steering_ = steering_variables(kernel.body);
    // Outside parallel loops, a kernel that never asks which thread it is does each thing once.
    const int threads = uses(kernel.body, kernel.thread) ? kernel.threads : 1;
    count_box(kernel.block_vars, kernel.grid, kernel.body, {.threads = threads});
  }

  Work total() {
    double most = 0;
    for (const auto& [dtype, operations] : products_) {
      work_.product_operations += operations;
      if (operations > most) std::tie(work_.product_dtype, most) = std::pair(dtype, operations);
    }
    for (const auto* accessed : {&reads_, &writes_}) {
      for (const auto& [buffer, moved] : *accessed) work_.bytes += std::min(moved, size_of(buffer).value_or(moved));
    }
    return work_;
  }

 private:
  struct Weight {
    double times = 1;
    int threads = 1;
    int64_t cases = kMaxCases;
  };
  using Traffic = std::map<Buffer, double, ByCreation>;

  void give(const Var& var, uint64_t bits) { values_[var] = constant(from_bits(var->dtype, bits)); }

  std::optional<int64_t> value_of(const Expr& expr) {
    const std::optional<int64_t> value = as_int(substitute(expr, values_));
    work_.exact &= value.has_value();
    return value;
  }

  std::optional<double> size_of(const Buffer& buffer) {
    double size = bits(buffer->dtype) / 8.0;
    for (const Expr& extent : buffer->shape) {
      const std::optional<int64_t> value = value_of(extent);
      if (!value) return std::nullopt;
      size *= static_cast<double>(*value);
    }
    return size;
  }

  void count_range(const Var& var, const Expr& begin, const Expr& end, Weight weight,
                   const std::function<void(const Weight&)>& count_body) {
    const int64_t extent = value_of(end - begin).value_or(1);
    if (extent <= 0) return;
    const int64_t cases = steering_.contains(var) ? std::min(extent, weight.cases) : 1;
    work_.exact &= cases == extent || !steering_.contains(var);
    const double spacing = static_cast<double>(extent) / static_cast<double>(cases);
    weight.times *= spacing;
    weight.cases /= cases;
    for (int64_t index = 0; index < cases; ++index) {
      const auto middle = static_cast<int64_t>((static_cast<double>(index) + 0.5) * spacing);
      if (steering_.contains(var)) values_[var] = substitute(begin, values_) + middle;
      count_body(weight);
    }
  }

  void count_box(std::span<const Var> vars, std::span<const Expr> extents, const Block& body, const Weight& weight) {
    if (vars.empty()) return count(body, weight);
    count_range(vars[0], integer(0, vars[0]->dtype), extents[0], weight,
                [&](const Weight& inner) { count_box(vars.subspan(1), extents.subspan(1), body, inner); });
  }

  void count(const Block& block, const Weight& weight) {
    for (const Stmt& stmt : block) {
      count_scalars(stmt, weight.times * weight.threads);
      count_tiles(stmt, weight.times);
      if (const auto* let = as<Let>(stmt); let != nullptr && steering_.contains(let->var)) {
        values_[let->var] = substitute(let->value, values_);
      } else if (const auto* loop = as<For>(stmt)) {
        count_range(loop->var, loop->begin, loop->end, weight, [&](const Weight& inner) { count(loop->body, inner); });
      } else if (const auto* parallel = as<Parallel>(stmt)) {
        count_box(parallel->vars, parallel->extents, parallel->body, {weight.times, 1, weight.cases});
      } else if (const auto* branch = as<If>(stmt)) {
        count(value_of(branch->condition).value_or(1) != 0 ? branch->then : branch->otherwise, weight);
      } else {
        work_.exact &= !as<While>(stmt) && !as<Break>(stmt) && !as<Continue>(stmt) && !as<Role>(stmt);
        for_each_block(stmt, [&](const Block& inner) { count(inner, weight); });
      }
    }
  }

  static void access(Traffic& traffic, const Buffer& buffer, double elements) {
    if (buffer->scope == Scope::Global) traffic[root(buffer)] += elements * bits(buffer->dtype) / 8;
  }

  void count_scalars(const Stmt& stmt, double times) {
    for_each_expr(stmt, [&](const Expr& expr) {
      visit(expr, [&](const Expr& part) {
        work_.other_operations += times * operations_in(part) * part->lanes;
        if (part->op == Op::Load) access(reads_, part->args[0]->buffer, times * part->lanes);
      });
    });
    if (const auto* store = as<Store>(stmt)) access(writes_, store->place->buffer, times * store->value->lanes);
    if (const auto* atomic = as<Atomic>(stmt)) {
      for (Traffic* traffic : {&reads_, &writes_}) access(*traffic, atomic->place->buffer, times);
      if (is_float(atomic->value->dtype)) work_.other_operations += times;
    }
  }

  void count_tiles(const Stmt& stmt, double times) {
    const auto elements = [&](const Region& region) { return times * static_cast<double>(product(region.extents)); };
    const auto combine = [&](const auto* operation) {
      if (operation != nullptr && is_float(operation->destination.buffer->dtype)) {
        work_.other_operations += elements(operation->source);
      }
    };
    combine(as<Reduce>(stmt));
    combine(as<Scan>(stmt));
    if (const auto* gemm = as<Gemm>(stmt)) {
      products_[gemm->a.buffer->dtype] += 2 * elements(gemm->c) * static_cast<double>(gemm->k());
    } else if (const auto* copy = as<Copy>(stmt)) {
      access(reads_, copy->source.buffer, elements(copy->source));
      access(writes_, copy->destination.buffer, elements(copy->destination));
    } else if (const auto* fill = as<Fill>(stmt)) {
      access(writes_, fill->destination.buffer, elements(fill->destination));
    }
  }

  Substitution values_;
  std::unordered_set<Var, ExprHash> steering_;
  std::map<DType, double> products_;
  Traffic reads_;
  Traffic writes_;
  Work work_;
};

}  // namespace

Work count_work(const Function& function, const runtime::Call& call) {
  Counter counter(function, call);
  for (const Kernel& kernel : function.kernels) counter.count(kernel);
  return counter.total();
}

Work count_work(const Function& function) {
  if (!function.symbols.empty()) {
    throw ArgumentError(
        fmt::format("the work of '{}' depends on the size '{}'; use constant sizes, or a profiler's report",
                    function.name, function.symbols.front()->name));
  }
  Counter counter;
  for (const Kernel& kernel : function.kernels) counter.count(kernel);
  return counter.total();
}

}  // namespace tw::driver
