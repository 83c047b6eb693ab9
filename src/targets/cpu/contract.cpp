#include "ir/walk.h"
#include "targets/cpu/passes.h"

namespace tw::cpu {
namespace {

bool is_product(const Expr& expr) {
  return expr->op == Op::Mul && (expr->dtype == DType::F32 || expr->dtype == DType::F64);
}

class Contractor {
 public:
  std::optional<Block> contract(const Stmt& original) {
    if (as<Let>(original) == nullptr && as<Store>(original) == nullptr) return std::nullopt;
    const Stmt stmt = rewrite_exprs({original}, [&](const Expr& expr) { return fuse(expr); }).front();
    const auto* let = as<Let>(stmt);
    if (let == nullptr) return Block{stmt};
    const Expr product = product_behind(let->value);
    products_.erase(let->var);
    if (!product) return Block{stmt};
    // Memory may have changed by the time of the sum, so the factors get names.
    Block result;
    std::vector<Expr> factors = product->args;
    for (Expr& factor : factors) {
      if (!factor->reads_memory) continue;
      const Var name = make_var("factor", factor->dtype, factor->lanes);
      result.push_back(make_stmt(Let{name, factor}));
      factor = name;
    }
    products_[let->var] = make(Op::Mul, factors);
    result.push_back(make_stmt(Let{let->var, products_.at(let->var)}, stmt->span));
    return result;
  }

 private:
  /// Null if the value is no product.
  [[nodiscard]] Expr product_behind(const Expr& value) const {
    // A masked tail has to round as the whole vectors do.
    if (value->op == Op::Select && is_product(value->args[1]) &&
        value->args[2] == broadcast(integer(0, value->dtype), value->lanes)) {
      const auto masked = [&](size_t i) { return select(value->args[0], value->args[1]->args[i], value->args[2]); };
      return make(Op::Mul, {masked(0), masked(1)});
    }
    const auto found = products_.find(value);
    const Expr& definition = found != products_.end() ? found->second : value;
    return is_product(definition) ? definition : Expr();
  }

  /// Differences, and sums of two products, stay as they are: rounding only one side would keep equals from cancelling.
  [[nodiscard]] Expr fuse(const Expr& sum) const {
    if (sum->op != Op::Add) return sum;
    const Expr left = product_behind(sum->args[0]);
    const Expr right = product_behind(sum->args[1]);
    if (static_cast<bool>(left) == static_cast<bool>(right)) return sum;
    const Expr& product = left ? left : right;
    return make(Op::Fma, {product->args[0], product->args[1], sum->args[left ? 1 : 0]});
  }

  Substitution products_;
};

}  // namespace

Kernel contract(const Kernel& kernel, const Job& job) {
  if (!job.context.options.fast_math || !job.machine.has_fma()) return kernel;
  Contractor contractor;
  Kernel result = kernel;
  result.body = rewrite(kernel.body, [&](const Stmt& stmt) { return contractor.contract(stmt); });
  return result;
}

}  // namespace tw::cpu
