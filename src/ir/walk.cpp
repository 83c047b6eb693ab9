#include "ir/walk.h"

#include <algorithm>
#include <map>
#include <type_traits>

#include "ir/intern.h"
#include "support/error.h"

namespace tw {
namespace {

/// A variable that a statement defines, as opposed to an expression that it evaluates.
struct Defined {
  const Var& var;
};

template <class T, class... Options>
constexpr bool kIsOneOf = (std::is_same_v<std::remove_const_t<T>, Options> || ...);

/// The one list of each statement's parts: calls `f` on its expressions, regions, blocks and `Defined` variables.
/// The statement may be const or not. An expression may be null.
template <class S, class F>
void parts_of(S& s, const F& f) {
  const auto all = [&](auto&&... parts) { (f(parts), ...); };
  const auto each = [&](auto& parts) { std::for_each(parts.begin(), parts.end(), f); };
  if constexpr (kIsOneOf<S, Bind>) {
    all(s.address);
    each(s.values);
    for (const Var& size : s.sizes) all(Defined{size});
  } else if constexpr (kIsOneOf<S, Let>) {
    all(s.value, Defined{s.var});
  } else if constexpr (kIsOneOf<S, Store>) {
    all(s.place, s.value);
  } else if constexpr (kIsOneOf<S, Atomic>) {
    all(s.place, s.value, Defined{s.previous});
  } else if constexpr (kIsOneOf<S, Evaluate>) {
    all(s.value);
  } else if constexpr (kIsOneOf<S, If>) {
    all(s.condition, s.then, s.otherwise);
  } else if constexpr (kIsOneOf<S, For>) {
    all(s.begin, s.end, Defined{s.var}, s.body);
  } else if constexpr (kIsOneOf<S, While>) {
    all(s.condition, s.body);
  } else if constexpr (kIsOneOf<S, Assert>) {
    all(s.condition);
  } else if constexpr (kIsOneOf<S, Print>) {
    each(s.values);
  } else if constexpr (kIsOneOf<S, Barrier>) {
    all(s.id, s.count);
  } else if constexpr (kIsOneOf<S, Role, OnCore>) {
    all(s.body);
  } else if constexpr (kIsOneOf<S, Parallel>) {
    each(s.extents);
    for (const Var& var : s.vars) all(Defined{var});
    all(s.body);
  } else if constexpr (kIsOneOf<S, Copy>) {
    all(s.source, s.destination, s.fallback);
  } else if constexpr (kIsOneOf<S, AsyncCopy>) {
    all(s.copy.source, s.copy.destination, s.copy.fallback, s.barrier);
  } else if constexpr (kIsOneOf<S, Fill>) {
    all(s.destination, s.value);
  } else if constexpr (kIsOneOf<S, Gemm>) {
    all(s.a, s.b, s.c, s.clear);
    if (s.metadata) all(*s.metadata);
  } else if constexpr (kIsOneOf<S, Reduce, Scan>) {
    all(s.source, s.destination);
  } else if constexpr (kIsOneOf<S, Instruction>) {
    each(s.args);
    all(Defined{s.result});
  } else if constexpr (kIsOneOf<S, TensorCopy>) {
    each(s.coordinates);
    each(s.offsets);
    all(s.shared, s.barrier, s.evict_first);
  } else if constexpr (kIsOneOf<S, Wgmma>) {
    all(s.accumulator, s.a.start, s.b.start, s.accumulate, s.metadata);
  } else if constexpr (kIsOneOf<S, Signal>) {
    all(s.id);
  } else if constexpr (kIsOneOf<S, PipeCall>) {
    for (auto& argument : s.arguments) each(argument.values);
    each(s.reads);
    each(s.writes);
  } else {
    static_assert(kIsOneOf<S, Allocate, Break, Continue, GridBarrier>);
  }
}

/// Calls `f` on the parts of type `Part`. The expressions are those that are not null, and include those of regions.
template <class Part, class Kind, class F>
void for_each_part(Kind& kind, const F& f) {
  const auto filter = [&]<class P>(P& part) {
    if constexpr (kIsOneOf<Part, Expr> && kIsOneOf<P, Region>) {
      for (auto& index : part.corner) f(index);
      for (auto& end : part.ends) {
        if (end) f(end);
      }
    } else if constexpr (kIsOneOf<Part, Expr> && kIsOneOf<P, Expr>) {
      if (part) f(part);
    } else if constexpr (kIsOneOf<P, Part>) {
      f(part);
    }
  };
  std::visit([&](auto& statement) { parts_of(statement, filter); }, kind);
}

template <class Part>
bool same(const Part& a, const Part& b) {
  if constexpr (kIsOneOf<Part, Region>) {
    return a.buffer == b.buffer && a.corner == b.corner && a.extents == b.extents && a.ends == b.ends;
  } else {
    return a == b;
  }
}

/// Copies the statement only if a part changes.
template <class Part>
Stmt map_parts(const Stmt& stmt, const std::function<Part(const Part&)>& rewriter) {
  std::vector<std::pair<size_t, Part>> changes;
  size_t position = 0;
  for_each_part<Part>(stmt->kind, [&](const Part& part) {
    Part result = rewriter(part);
    if (!same(result, part)) changes.emplace_back(position, std::move(result));
    ++position;
  });
  if (changes.empty()) return stmt;
  StmtKind kind = stmt->kind;
  auto change = changes.begin();
  position = 0;
  for_each_part<Part>(kind, [&](Part& part) {
    if (change != changes.end() && change->first == position) part = std::move((change++)->second);
    ++position;
  });
  return make_stmt(std::move(kind), stmt->span);
}

/// Applies `rewriter` to the expressions that statements at any depth hold.
Block map_all_exprs(const Block& block, const ExprRewriter& rewriter) {
  return rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    Stmt result = map_exprs(stmt, rewriter);
    if (result == stmt) return std::nullopt;
    return Block{std::move(result)};
  });
}

/// The work of `redirect`. Views of the buffer follow it, and gain the same leading dimensions.
class Redirection {
 public:
  Redirection(const Buffer& from, const Buffer& to, const std::vector<Expr>& leading)
      : from_(from), to_(to), leading_(leading) {}

  Stmt apply(const Stmt& stmt) {
    if (const auto* allocation = as<Allocate>(stmt); allocation != nullptr && allocation->buffer == from_) {
      return make_stmt(Allocate{to_}, stmt->span);
    }
    Stmt result = map_exprs(stmt, [&](const Expr& expr) { return move_places(expr); });
    result = shift_axis<Scan>(shift_axis<Reduce>(result));
    return map_regions(result, [&](const Region& region) { return move_region(region); });
  }

 private:
  [[nodiscard]] bool moves(const Buffer& buffer) const {
    return buffer == from_ || (buffer->owner == from_ && buffer != to_ && !to_->owner);
  }

  const Buffer& target_of(const Buffer& buffer) {
    if (buffer == from_) return to_;
    Buffer& view = views_[buffer];
    if (view) return view;
    std::vector<Expr> shape;
    std::vector<Expr> strides;
    for (size_t d = 0; d < leading_.size(); ++d) {
      shape.push_back(to_->shape[d]);
      strides.push_back(to_->strides[d] * bits(to_->dtype) / bits(buffer->dtype));
    }
    shape.insert(shape.end(), buffer->shape.begin(), buffer->shape.end());
    strides.insert(strides.end(), buffer->strides.begin(), buffer->strides.end());
    view = make_strided_view(to_, buffer->name, buffer->dtype, std::move(shape), std::move(strides));
    return view;
  }

  Expr move_places(const Expr& expr) {
    return rewrite(expr, [&](const Expr& part) {
      if (part->op != Op::Place || !moves(part->buffer)) return part;
      std::vector<Expr> indices = leading_;
      indices.insert(indices.end(), part->args.begin(), part->args.end() - 1);
      return place(target_of(part->buffer), std::move(indices), mask_of(part));
    });
  }

  Region move_region(Region region) {
    if (!moves(region.buffer)) return region;
    region.buffer = target_of(region.buffer);
    region.corner.insert(region.corner.begin(), leading_.begin(), leading_.end());
    region.extents.insert(region.extents.begin(), leading_.size(), 1);
    region.ends.insert(region.ends.begin(), leading_.size(), Expr());
    return region;
  }

  template <class Kind>
  [[nodiscard]] Stmt shift_axis(const Stmt& stmt) const {
    const auto* operation = as<Kind>(stmt);
    if (operation == nullptr || !moves(operation->source.buffer)) return stmt;
    Kind shifted = *operation;
    shifted.axis += static_cast<int>(leading_.size());
    return make_stmt(std::move(shifted), stmt->span);
  }

  const Buffer& from_;
  const Buffer& to_;
  const std::vector<Expr>& leading_;
  std::map<Buffer, Buffer, ByCreation> views_;
};

}  // namespace

void for_each_expr(const Stmt& stmt, const ExprVisitor& visitor) { for_each_part<Expr>(stmt->kind, visitor); }

void for_each_region(const Stmt& stmt, const std::function<void(const Region&)>& visitor) {
  for_each_part<Region>(stmt->kind, visitor);
}

bool has_region(const Stmt& stmt) {
  bool found = false;
  for_each_region(stmt, [&](const Region& /*region*/) { found = true; });
  return found;
}

void for_each_block(const Stmt& stmt, const std::function<void(const Block&)>& visitor) {
  for_each_part<Block>(stmt->kind, visitor);
}

Stmt map_exprs(const Stmt& stmt, const ExprRewriter& rewriter) { return map_parts(stmt, rewriter); }

Stmt map_regions(const Stmt& stmt, const std::function<Region(const Region&)>& rewriter) {
  return map_parts(stmt, rewriter);
}

Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& rewriter) {
  return map_parts(stmt, rewriter);
}

std::vector<Var> defined_vars(const Stmt& stmt) {
  std::vector<Var> vars;
  for_each_part<Defined>(stmt->kind, [&](const Defined& defined) {
    if (defined.var) vars.push_back(defined.var);
  });
  return vars;
}

void visit(const Block& block, const std::function<void(const Stmt&)>& visitor) {
  for (const Stmt& stmt : block) {
    visitor(stmt);
    for_each_block(stmt, [&](const Block& inner) { tw::visit(inner, visitor); });
  }
}

bool any_of(const Block& block, const std::function<bool(const Stmt&)>& predicate) {
  return std::any_of(block.begin(), block.end(), [&](const Stmt& stmt) {
    bool found = predicate(stmt);
    for_each_block(stmt, [&](const Block& inner) { found = found || any_of(inner, predicate); });
    return found;
  });
}

void visit_exprs(const Block& block, const ExprVisitor& visitor) {
  tw::visit(block, [&](const Stmt& stmt) { for_each_expr(stmt, [&](const Expr& expr) { tw::visit(expr, visitor); }); });
}

void visit_buffers(const Block& block, const std::function<void(const Buffer&)>& visitor) {
  visit_exprs(block, [&](const Expr& expr) {
    if (expr->op == Op::Place) visitor(expr->buffer);
  });
  visit(block, [&](const Stmt& stmt) { for_each_region(stmt, [&](const Region& region) { visitor(region.buffer); }); });
}

bool uses(const Block& block, const Var& var) {
  return any_of(block, [&](const Stmt& stmt) {
    bool found = false;
    for_each_expr(stmt, [&](const Expr& expr) { found = found || uses(expr, var); });
    return found;
  });
}

Block rewrite(const Block& block, const std::function<std::optional<Block>(const Stmt&)>& rewriter) {
  Block result;
  result.reserve(block.size());
  for (const Stmt& stmt : block) {
    Stmt rebuilt = map_blocks(stmt, [&](const Block& inner) { return rewrite(inner, rewriter); });
    if (const std::optional<Block> replacement = rewriter(rebuilt)) {
      append(result, *replacement);
    } else {
      result.push_back(std::move(rebuilt));
    }
  }
  return result;
}

Block replace_statement(const Block& block, const Stmt& old, const Block& replacement) {
  return rewrite(block, [&](const Stmt& stmt) { return stmt == old ? std::optional(replacement) : std::nullopt; });
}

Block rewrite_exprs(const Block& block, const ExprRewriter& rewriter) {
  return map_all_exprs(block, [&](const Expr& expr) { return rewrite(expr, rewriter); });
}

Block substitute(const Block& block, const Substitution& values) {
  return map_all_exprs(block, [&](const Expr& expr) { return substitute(expr, values); });
}

Block redirect(const Block& block, const Buffer& from, const Buffer& to, const std::vector<Expr>& leading) {
  ensure(to->shape.size() == from->shape.size() + leading.size(), "a redirection must keep the rank");
  Redirection redirection(from, to, leading);
  return rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> { return Block{redirection.apply(stmt)}; });
}

}  // namespace tw
