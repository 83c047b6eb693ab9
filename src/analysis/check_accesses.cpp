#include <algorithm>
#include <unordered_set>

#include "analysis/check.h"
#include "analysis/linear.h"
#include "analysis/path.h"
#include "ir/printer.h"
#include "support/error.h"

namespace tw {
namespace {

/// Checks the accesses of one statement.
class AccessCheck {
 public:
  AccessCheck(const Function& function, const Stmt& stmt, const Facts& facts, const Path& path)
      : symbols_(function.symbols), stmt_(stmt), facts_(facts), path_(path) {}

  void run() {
    const bool accesses_place = as<Store>(stmt_) != nullptr || as<Atomic>(stmt_) != nullptr;
    for_each_expr(stmt_, [&](const Expr& expr) {
      if (accesses_place && expr->op == Op::Place) check_place(expr, boolean(true));
      check_loads(expr, boolean(true));
    });
    // Copies and fills are clipped to their buffers; the other tile operations are not.
    if (as<Copy>(stmt_) != nullptr || as<Fill>(stmt_) != nullptr) return;
    for_each_region(stmt_, [&](const Region& region) {
      if (region.buffer->scope == Scope::Global) return;
      for (size_t d = 0; d < region.corner.size(); ++d) {
        check_index(region.buffer, d, region.corner[d], boolean(true));
        if (!region.ends[d]) check_index(region.buffer, d, region.corner[d] + (region.extents[d] - 1), boolean(true));
      }
    });
  }

 private:
  /// `evaluated` holds where the expression is evaluated.
  void check_loads(const Expr& expr, const Expr& evaluated) {
    if (!expr->reads_memory || !seen_.insert(expr).second) return;
    if (expr->op == Op::Load) check_place(expr->args[0], evaluated);
    const bool is_conditional = expr->op == Op::Select || expr->op == Op::And || expr->op == Op::Or;
    for (size_t i = 0; i < expr->args.size(); ++i) {
      if (i == 0 || !is_conditional) {
        check_loads(expr->args[i], evaluated);
      } else if (expr->args[i]->reads_memory) {
        const bool where_false = i == 2 || expr->op == Op::Or;
        check_loads(expr->args[i], both(evaluated, where_false ? negation(expr->args[0]) : expr->args[0]));
      }
    }
  }

  void check_place(const Expr& element, const Expr& evaluated) const {
    if (element->buffer->scope == Scope::Global) return;
    for (size_t d = 0; d < element->buffer->shape.size(); ++d) {
      check_index(element->buffer, d, element->args[d], both(evaluated, mask_of(element)));
    }
  }

  void check_index(const Buffer& buffer, size_t dimension, const Expr& index, const Expr& evaluated) const {
    const int64_t size = tile_shape(buffer)[dimension];
    const Interval range = facts_.range(index);
    if ((range.low >= 0 && range.high < size) || is_false(facts_.simplify(evaluated))) return;
    std::optional<int64_t> outside;
    if (range.high < 0 || range.low >= size) outside = range.high < 0 ? range.high : range.low;
    for (const bool highest : {true, false}) {
      const std::optional<int64_t> value = outside ? outside : value_at_corner(index, evaluated, highest);
      if (!value || (*value >= 0 && *value < size)) continue;
      refuse(
          stmt_->span,
          "the index '{}' reaches {}, but dimension {} of '{}' has only the indices 0 to {}; on-chip buffers are not "
          "guarded, so enlarge it or put the access under an 'if'",
          to_string(index), *value, dimension, buffer->name, size - 1);
    }
  }

  /// A value near the highest or lowest that the index surely takes.
  [[nodiscard]] std::optional<int64_t> value_at_corner(const Expr& index, const Expr& evaluated, bool highest) const {
    if (index->reads_memory) return std::nullopt;
    const Expr expanded = path_.expand(index);
    const Substitution corner = path_.corner([&](const Var& var) {
      const std::optional<Affine> affine = affine_in(expanded, var);
      return (!affine || affine->coefficient >= 0) == highest;
    });
    const auto holds = [&](const Expr& condition) { return is_true(substitute(path_.expand(condition), corner)); };
    // A loop whose bounds depend only on the function's sizes runs for some of them.
    const auto runs = [&](const Path::Index& loop) {
      const Expr condition = path_.expand(lt(loop.begin, loop.end));
      return holds(condition) || !(condition->reads_memory || uses_other_than(condition, symbols_));
    };
    const bool reached = holds(evaluated) && std::ranges::all_of(path_.guards, holds, &Path::Guard::condition) &&
                         std::ranges::all_of(path_.indices, runs);
    return reached ? as_int(substitute(expanded, corner)) : std::nullopt;
  }

  const std::vector<Var>& symbols_;
  const Stmt& stmt_;
  const Facts& facts_;
  const Path& path_;
  std::unordered_set<Expr, ExprHash> seen_;
};

}  // namespace

void check_accesses(const Function& function, const Kernel& kernel) {
  visit_with_paths(function, kernel, [&](const Stmt& stmt, const Facts& facts, const Path& path) {
    AccessCheck(function, stmt, facts, path).run();
  });
}

}  // namespace tw
