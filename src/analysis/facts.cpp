#include "analysis/facts.h"

#include <algorithm>

#include "analysis/simplifier.h"
#include "ir/walk.h"

namespace tw {

struct Facts::State {
  State(Knowledge knowledge, Var thread_index) : simplifier(std::move(knowledge)), thread(std::move(thread_index)) {}

  /// Only its caches change, so copies of one `Facts` must stay on one thread.
  mutable Simplifier simplifier;
  Var thread;
};

Facts::Facts() : state_(std::make_shared<const State>(Knowledge(), Var())) {}

Facts::Facts(const Function& function, const Kernel& kernel) {
  Knowledge knowledge;
  for (const Var& symbol : function.symbols) {
    Values values{0, symbol->dtype == DType::I32 ? kMaxDimension : wide::highest(symbol->dtype), 1};
    for (const auto& [multiple, of] : function.assumptions.multiples) {
      if (multiple == symbol) values = values.intersect({values.low, values.high, of});
    }
    knowledge.set(symbol, {values, {}, {}});
  }
  if (const Var& blocks = kernel.launch.launched_blocks) knowledge.set(blocks, {{1, INT32_MAX, 1}, {}, {}});
  state_ = std::make_shared<const State>(std::move(knowledge), kernel.thread);
  for (size_t i = 0; i < kernel.block_vars.size(); ++i) bind_range(kernel.block_vars[i], integer(0), kernel.grid[i]);
  if (kernel.thread) bind_range(kernel.thread, integer(0), integer(kernel.threads));
  if (kernel.vector_core) bind_range(kernel.vector_core, integer(0), integer(kVectorCores));
}

void Facts::bind(const Var& var, const Expr& value) {
  if (is_float(var->dtype)) return;
  state_ = std::make_shared<const State>(with_value(state_->simplifier, var, value), state_->thread);
}

void Facts::bind_range(const Var& var, const Expr& begin, const Expr& end) {
  state_ = std::make_shared<const State>(with_range(state_->simplifier, var, begin, end), state_->thread);
}

void Facts::assume(const Expr& condition) {
  if (is_constant(condition)) return;
  state_ = std::make_shared<const State>(with_condition(state_->simplifier, condition), state_->thread);
}

Interval Facts::range(const Expr& expr) const {
  if (is_float(expr->dtype)) return {INT64_MIN, INT64_MAX};
  const Values values = state_->simplifier.bounds().values(simplify(expr));
  if (!values.fit(DType::I64)) return {INT64_MIN, INT64_MAX};
  return {static_cast<int64_t>(values.low), static_cast<int64_t>(values.high)};
}

int64_t Facts::multiple(const Expr& expr) const {
  if (is_float(expr->dtype)) return 1;
  return static_cast<int64_t>(state_->simplifier.bounds().values(simplify(expr)).multiple);
}

Expr Facts::simplify(const Expr& expr) const { return state_->simplifier.simplify(expr); }

void Facts::step_over(const Stmt& stmt) {
  if (const auto* let = as<Let>(stmt)) {
    bind(let->var, let->value);
  } else if (const auto* binding = as<Bind>(stmt)) {
    for (size_t i = 0; i < binding->sizes.size(); ++i) bind(binding->sizes[i], binding->values[i]);
  }
}

Facts Facts::inside(const Stmt& stmt, const Block& block) const {
  Facts facts = *this;
  if (const auto* branch = as<If>(stmt)) {
    facts.assume(&block == &branch->then ? branch->condition : negation(branch->condition));
  } else if (const auto* loop = as<For>(stmt)) {
    facts.bind_range(loop->var, loop->begin, loop->end);
  } else if (const auto* repeat = as<While>(stmt)) {
    facts.assume(repeat->condition);
  } else if (const auto* parallel = as<Parallel>(stmt)) {
    for (size_t i = 0; i < parallel->vars.size(); ++i) {
      facts.bind_range(parallel->vars[i], integer(0, parallel->vars[i]->dtype), parallel->extents[i]);
    }
  } else if (const auto* role = as<Role>(stmt); role != nullptr && state_->thread) {
    facts.bind_range(state_->thread, integer(role->first), integer(role->first + role->count));
  }
  return facts;
}

void visit_with_facts(const Block& block, const Facts& facts,
                      const std::function<void(const Stmt&, const Facts&)>& visitor) {
  Facts here = facts;
  for (const Stmt& stmt : block) {
    visitor(stmt, here);
    for_each_block(stmt, [&](const Block& inner) {
      if (!inner.empty()) visit_with_facts(inner, here.inside(stmt, inner), visitor);
    });
    here.step_over(stmt);
  }
}

Block rewrite_with_facts(const Block& block, const Facts& facts,
                         const std::function<std::optional<Block>(const Stmt&, const Facts&)>& rewriter) {
  Facts here = facts;
  Block result;
  for (const Stmt& stmt : block) {
    if (const std::optional<Block> replacement = rewriter(stmt, here)) {
      append(result, *replacement);
    } else {
      result.push_back(map_blocks(stmt, [&](const Block& inner) {
        return inner.empty() ? inner : rewrite_with_facts(inner, here.inside(stmt, inner), rewriter);
      }));
    }
    here.step_over(stmt);
  }
  return result;
}

}  // namespace tw
