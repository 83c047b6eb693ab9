#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/passes.h"
#include "transform/expand_tiles.h"
#include "transform/flatten.h"
#include "transform/simplify.h"

namespace tw::gpu {
namespace {

/// Reduces a whole fragment into a new one, whose layout then follows from the source's, and hands the result on in a
/// loop.
Block isolate_reduction(const Reduce& reduce, const Span& span) {
  Block result;
  Reduce isolated = reduce;
  const Buffer& source = reduce.source.buffer;
  if (source->scope != Scope::Fragment || source->owner || !reduce.source.is_whole()) {
    const Buffer held = make_tile(source->name + "_held", source->dtype, Scope::Fragment, reduce.source.extents, span);
    isolated.source = Region::whole(held);
    append(result, {allocate(held), copy(reduce.source, isolated.source, span)});
  }
  Shape shape = reduce.source.extents;
  shape[reduce.axis] = 1;
  const Buffer& destination = reduce.destination.buffer;
  const Buffer total = make_tile(destination->name + "_total", destination->dtype, Scope::Fragment, shape, span);
  isolated.destination = Region::whole(total);
  isolated.clear = true;
  const auto hand_on = [&](const std::vector<Expr>& at) {
    const Expr target = reduce.destination.at_squeezed(at);
    const Expr value = load(isolated.destination.at_squeezed(at));
    return Block{store(target, reduce.clear ? value : reduce.combiner.join(load(target), value), span)};
  };
  append(result,
         {allocate(total), make_stmt(isolated, span), for_each_point(reduce.destination.squeezed(), hand_on, span)});
  return result;
}

/// The same element, addressed in the fragment that owns it.
Expr through_owner(const Expr& view_place, const Facts& facts) {
  const Buffer& owner = view_place->buffer->owner;
  const Expr offset = flat_offset(view_place->buffer, indices_of(view_place), facts);
  const Shape shape = tile_shape(owner);
  std::vector<Expr> indices;
  int64_t stride = product(shape);
  for (const int64_t extent : shape) {
    stride /= extent;
    indices.push_back(offset / stride % extent);
  }
  return place(owner, indices, mask_of(view_place));
}

/// Spells out each fragment index in terms of loop variables, which is the form that inference reads.
Block expose_indices(const Block& body, const Facts& facts) {
  constexpr uint32_t kLargestIndex = 64;
  Substitution definitions;
  return rewrite(body, [&](const Stmt& stmt) {
    if (const auto* let = as<Let>(stmt); let != nullptr && is_integer(let->var->dtype)) {
      const Expr value = substitute(let->value, definitions);
      definitions[let->var] = value->reads_memory || value->size > kLargestIndex ? let->var : value;
    }
    return Block{map_exprs(stmt, [&](const Expr& whole) {
      return rewrite(whole, [&](const Expr& expr) {
        if (expr->op != Op::Place || expr->buffer->scope != Scope::Fragment) return expr;
        return substitute(expr->buffer->owner ? through_owner(expr, facts) : expr, definitions);
      });
    })};
  });
}

bool needs_loops(const Stmt& stmt) {
  if (const auto* copy = as<Copy>(stmt)) {
    // These stay whole for now, since the pipeliner may give them to TMA.
    return copy->source.buffer->scope != Scope::Global || copy->destination.buffer->scope != Scope::Shared;
  }
  return as<Fill>(stmt) != nullptr || as<Scan>(stmt) != nullptr;
}

}  // namespace

void expand_fragment_operations(Lowering& lowering) {
  Block& body = lowering.kernel.body;
  body = rewrite(body, [](const Stmt& stmt) {
    const auto* reduce = as<Reduce>(stmt);
    return reduce != nullptr ? std::optional(isolate_reduction(*reduce, stmt->span)) : std::nullopt;
  });
  body = rewrite_with_facts(body, lowering.facts(), [&](const Stmt& stmt, const Facts& facts) {
    if (!needs_loops(stmt)) return std::optional<Block>();
    return std::optional(expand_tile_operation(lowering.function, stmt, facts, lowering.plan.threads));
  });
  body = expose_indices(body, lowering.facts());
  lowering.kernel = simplify(lowering.function, lowering.kernel);
}

}  // namespace tw::gpu
