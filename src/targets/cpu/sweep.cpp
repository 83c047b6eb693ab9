#include "targets/cpu/sweep.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/linear.h"
#include "ir/walk.h"
#include "support/error.h"
#include "targets/cpu/loops.h"
#include "transform/expand_tiles.h"

namespace tw::cpu {
namespace {

const Var& add_axis(Sweep& sweep, int64_t extent, std::vector<Var>& axes) {
  if (axes.size() == sweep.vars.size()) axes.push_back(make_var(fmt::format("i{}", axes.size())));
  sweep.extents.push_back(extent);
  return sweep.vars.emplace_back(axes[sweep.vars.size()]);
}

Parallel loop_of(const Sweep& sweep) {
  Parallel loop{sweep.vars, {}, sweep.body};
  append(loop.body, sweep.prefetches);
  for (const int64_t extent : sweep.extents) loop.extents.push_back(integer(extent));
  return loop;
}

bool streams(const Sweep& sweep) {
  const Var& last = sweep.vars.back();
  std::unordered_set<Expr, ExprHash> varying = {last};
  const auto varies = [&](const Expr& expr) {
    return any_of(expr, [&](const Expr& part) { return varying.contains(part); });
  };
  const auto is_consecutive = [&](const Expr& at) {
    const std::vector<Expr> indices = indices_of(at);
    const auto index = std::find_if(indices.begin(), indices.end(), varies);
    if (index == indices.end() || std::any_of(index + 1, indices.end(), varies)) return false;
    if (!is_int(at->buffer->strides[index - indices.begin()], 1) || bits(at->buffer->dtype) < 8) return false;
    if (*index == last) return true;
    const std::optional<Affine> form = affine_in(*index, last);
    return form && form->coefficient == 1 && !varies(form->base);
  };
  const auto is_irregular = [&](const Expr& part) {
    return part->op == Op::Place && std::any_of(part->args.begin(), part->args.end() - 1, varies) &&
           !is_consecutive(part);
  };
  return !any_of(sweep.body, [&](const Stmt& stmt) {
    const auto* let = as<Let>(stmt);
    const auto* store = as<Store>(stmt);
    if (let != nullptr && varies(let->value)) varying.insert(let->var);
    bool fails = store != nullptr ? !is_consecutive(store->place) : let == nullptr && as<If>(stmt) == nullptr;
    for_each_expr(stmt, [&](const Expr& expr) { fails = fails || any_of(expr, is_irregular); });
    return fails;
  });
}

std::optional<Sweep> from_loop(const Parallel& loop, std::vector<Var>& axes) {
  Sweep sweep;
  Substitution renamed;
  for (size_t d = 0; d < loop.vars.size(); ++d) {
    const int64_t extent = as_int(loop.extents[d]).value_or(0);
    if (extent <= 0 || loop.vars[d]->dtype != DType::I32) return std::nullopt;
    renamed[loop.vars[d]] = extent == 1 ? integer(0) : add_axis(sweep, extent, axes);
  }
  // Two bodies that come to share a scope may have defined the same variable.
  for (const Stmt& stmt : loop.body) {
    Stmt own = substitute(Block{stmt}, renamed).front();
    if (const auto* let = as<Let>(own)) {
      own = make_stmt(Let{renamed[let->var] = make_var(let->var->name, let->var->dtype), let->value}, stmt->span);
    }
    sweep.body.push_back(own);
  }
  if (sweep.vars.empty()) sweep.body = scoped(sweep.body);
  return sweep;
}

std::optional<Sweep> from_row_reduction(const Stmt& stmt, std::vector<Var>& axes, const Facts& facts) {
  const Reduce& reduce = *as<Reduce>(stmt);
  const Region& source = reduce.source;
  const DType dtype = reduce.destination.buffer->dtype;
  const bool operands_stay = root(source.buffer) != root(reduce.destination.buffer) && !operands_read_memory(stmt);
  const bool empty = std::find(source.extents.begin(), source.extents.end(), 0) != source.extents.end();
  if (!is_int(source.buffer->strides[reduce.axis], 1) || source.extents[reduce.axis] < 2 || bits(dtype) < 8 ||
      !operands_stay || empty) {
    return std::nullopt;
  }

  Sweep sweep;
  Facts inside = facts;
  std::vector<Var> offsets;
  for (const int64_t extent : source.squeezed()) {
    offsets.push_back(add_axis(sweep, extent, axes));
    inside.bind_range(offsets.back(), integer(0), integer(extent));
  }
  const Expr in = inside.simplify(source.at_squeezed(offsets));
  offsets.pop_back();
  const Expr out = inside.simplify(reduce.destination.at_squeezed(offsets));

  const Combiner& combiner = reduce.combiner;
  const DType wide = accumulator_type(dtype);
  const Reduction reduction{make_var("element", wide), make_var("total", wide), combiner, stmt->span};
  const Expr prepared = combiner.prepare(dtype, load(place(in->buffer, indices_of(in))));
  const Expr result = reduce.clear ? reduction.total : combiner.join(cast(wide, load(out)), reduction.total);
  sweep.body = {make_stmt(Let{reduction.element, cast(wide, select(mask_of(in), prepared, combiner.identity(dtype)))})};
  sweep.finish = {assign(out, cast(dtype, result))};
  sweep.reductions = {reduction};
  return sweep;
}

}  // namespace

Block Sweep::code() const {
  Block all = body;
  append(all, finish);
  return all;
}

void Sweep::rewrite_exprs(const ExprRewriter& rewriter) {
  const Block before = code();
  body = tw::rewrite_exprs(body, rewriter);
  finish = tw::rewrite_exprs(finish, rewriter);
  prefetches = tw::rewrite_exprs(prefetches, rewriter);
  if (code() != before) original = nullptr;
}

bool Sweep::covers(const Expr& place) const {
  const Buffer& buffer = place->buffer;
  if (buffer->scope == Scope::Global || buffer->owner || !is_true(mask_of(place))) return false;
  size_t axis = 0;
  for (size_t d = 0; d < buffer->shape.size(); ++d) {
    if (is_int(buffer->shape[d], 1) && is_int(place->args[d], 0)) continue;
    if (axis == vars.size() || place->args[d] != vars[axis] || !is_int(buffer->shape[d], extents[axis])) return false;
    ++axis;
  }
  return axis == vars.size();
}

std::optional<size_t> Sweep::dimension_of(const Buffer& buffer, const Var& var) const {
  if (buffer->scope == Scope::Global) return std::nullopt;
  std::vector<bool> fits(buffer->shape.size(), true);
  visit_exprs(code(), [&](const Expr& expr) {
    if (expr->op != Op::Place || root(expr->buffer) != buffer) return;
    for (size_t d = 0; d < fits.size(); ++d) fits[d] = fits[d] && expr->buffer == buffer && expr->args[d] == var;
  });
  const auto found = std::find(fits.begin(), fits.end(), true);
  return found == fits.end() ? std::nullopt : std::optional<size_t>(found - fits.begin());
}

std::optional<Sweep> as_sweep(const Stmt& stmt, std::vector<Var>& axes, const Facts& facts, const Job& job) {
  std::optional<Sweep> sweep;
  if (as<Let>(stmt) != nullptr || as<Store>(stmt) != nullptr) {
    sweep = Sweep{.body = {stmt}};
  } else if (const auto* loop = as<Parallel>(stmt)) {
    sweep = from_loop(*loop, axes);
  } else if (as<Reduce>(stmt) != nullptr || as<Copy>(stmt) != nullptr || as<Fill>(stmt) != nullptr) {
    if (as<Reduce>(stmt) != nullptr) sweep = from_row_reduction(stmt, axes, facts);
    const Block loops = sweep ? Block{} : expand_tile_operation(job.function, stmt, facts);
    if (loops.size() == 1 && as<Parallel>(loops[0]) != nullptr) sweep = from_loop(*as<Parallel>(loops[0]), axes);
  }
  if (!sweep) return sweep;
  const Effects effects = effects_of(sweep->code());
  // A loop that polls memory has to keep its place among the accesses around it.
  const bool polls = any_of(sweep->body, [](const Stmt& inner) { return as<While>(inner) != nullptr; });
  if (effects.observable || !effects.atomics.empty() || !effects.escapes.empty() || polls) return std::nullopt;
  sweep->streams = !sweep->vars.empty() && streams(*sweep);
  sweep->span = stmt->span;
  sweep->original = stmt;
  return sweep;
}

bool meet_only_along(const Sweep& first, const Sweep& second, size_t axes, const Job& job) {
  const auto writes_stay = [&](const Sweep& writer, const Sweep& other) {
    const BufferSet touched = effects_of(other.code()).touched();
    for (const Buffer& buffer : effects_of(writer.code()).writes) {
      if (!may_alias(job.function, buffer, touched)) continue;
      for (size_t axis = 0; axis < axes; ++axis) {
        const std::optional<size_t> dimension = writer.dimension_of(buffer, writer.vars[axis]);
        if (!dimension || dimension != other.dimension_of(buffer, writer.vars[axis])) return false;
      }
    }
    return true;
  };
  return writes_stay(first, second) && writes_stay(second, first);
}

Block lower_sweep(const Sweep& sweep, const Job& job) {
  if (!sweep.reductions.empty()) return lower_reducing_sweep(sweep, job);
  if (sweep.original) return {sweep.original};
  if (sweep.vars.empty() || sweep.body.empty()) return sweep.body;
  return {make_stmt(loop_of(sweep), sweep.span)};
}

}  // namespace tw::cpu
