#include <algorithm>
#include <bit>

#include "ir/walk.h"
#include "support/error.h"
#include "targets/cpu/loops.h"
#include "targets/cpu/tiles.h"
#include "transform/expand_tiles.h"

namespace tw::cpu {

std::optional<Block> lower_row_reduction(const Stmt& stmt, const Job& job) {
  // Enough independent vectors to hide the latency of joining.
  constexpr int kVectors = 4;
  const Reduce& reduce = *as<Reduce>(stmt);
  const Region& source = reduce.source;
  const Combiner& combiner = reduce.combiner;
  const DType dtype = reduce.destination.buffer->dtype;
  const int64_t length = source.extents[reduce.axis];
  bool operands_stay = root(source.buffer) != root(reduce.destination.buffer);
  for_each_expr(stmt, [&](const Expr& expr) { operands_stay = operands_stay && !expr->reads_memory; });
  if (!is_int(source.buffer->strides[reduce.axis], 1) || length < 4 || bits(dtype) < 8 || !operands_stay)
    return std::nullopt;

  const DType wide = accumulator_type(dtype);
  const int64_t width =
      std::min<int64_t>(kVectors * job.machine.lanes(wide), std::bit_floor(static_cast<uint64_t>(length)));
  const Buffer partials = make_tile("partials", wide, Scope::Local, {width});
  const auto partial = [&](const Expr& j) { return place(partials, {j}); };

  std::vector<Var> vars;
  std::vector<Expr> extents;
  std::vector<Expr> offsets(source.extents.size(), integer(0));
  for (size_t d = 0; d < offsets.size(); ++d) {
    if (static_cast<int>(d) == reduce.axis || source.extents[d] == 1) continue;
    offsets[d] = vars.emplace_back(make_var("row"));
    extents.push_back(integer(source.extents[d]));
  }
  const auto element = [&](const Expr& position) {
    offsets[reduce.axis] = position;
    const Expr at = source.at(offsets);
    return cast(wide, select(mask_of(at), combiner.prepare(dtype, load(place(at->buffer, indices_of(at)))),
                             combiner.identity(dtype)));
  };
  const auto join = [&](int64_t count, const std::function<Expr(const Expr&)>& other) {
    return in_parallel("lane", count, [&](const Expr& j) {
      return Block{assign(partial(j), combiner.join(load(partial(j)), other(j)))};
    });
  };

  Block body = {make_stmt(Allocate{partials}), in_parallel("lane", width, [&](const Expr& j) {
                  return Block{assign(partial(j), cast(wide, combiner.identity(dtype)))};
                })};
  append(body, repeat("chunk", integer(length / width), [&](const Expr& chunk) {
           return Block{join(width, [&](const Expr& j) { return element(chunk * width + j); })};
         }));
  if (const int64_t rest = length % width; rest != 0) {
    body.push_back(join(rest, [&](const Expr& j) { return element(j + (length - rest)); }));
  }
  for (int64_t half = width / 2; half > 0; half /= 2) {
    body.push_back(join(half, [&](const Expr& j) { return load(partial(j + half)); }));
  }
  const Expr out = reduce.destination.at_squeezed(vars);
  const Expr total = load(partial(integer(0)));
  body.push_back(assign(out, cast(dtype, reduce.clear ? total : combiner.join(cast(wide, load(out)), total))));

  job.context.note(stmt->span, "reduce", fmt::format("each row is reduced in {} lanes", width));
  return nest(vars, extents, body);
}

}  // namespace tw::cpu
