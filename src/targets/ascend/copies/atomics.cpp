#include "targets/ascend/copies/atomics.h"

#include "support/error.h"
#include "targets/ascend/copies/tiles.h"
#include "targets/ascend/vector/element_loop.h"

namespace tw::ascend {
namespace {

/// The box that the place covers, if the loop's variables step by one along its dimensions, in their order.
std::optional<Region> swept_region(const Expr& element, const ElementLoop& loop) {
  const std::vector<Expr> indices = indices_of(element);
  Region region{element->buffer, indices, std::vector<int64_t>(indices.size(), 1), std::vector<Expr>(indices.size())};
  size_t next = 0;
  for (size_t d = 0; d < indices.size(); ++d) {
    if (!loop.varies(indices[d])) continue;
    const std::optional<LinearIndex> index = linear_in(indices[d], loop.vars);
    if (!index || next == loop.vars.size()) return std::nullopt;
    std::vector<int64_t> unit(loop.vars.size());
    unit[next] = 1;
    if (index->steps != unit) return std::nullopt;
    const Extent& extent = loop.box[next++];
    region.corner[d] = index->base;
    region.extents[d] = extent.most;
    if (!is_int(extent.count, extent.most)) region.ends[d] = index->base + extent.count;
  }
  return next == loop.vars.size() ? std::optional(region) : std::nullopt;
}

Block combine_into_tensor(const ElementLoop& loop, const Facts& facts, const CopyLowering& lower) {
  const Assignment& update = loop.assignments[0];
  const std::optional<Region> destination = swept_region(update.place, loop);
  if (!loop.vars.empty() && (!destination || !is_true(mask_beyond_bounds(update.place, loop.inside(facts))))) {
    const auto again = [&](const ElementLoop& part, const Facts& known) {
      return combine_into_tensor(part, known, lower);
    };
    return in_strips(loop, 0, 1, LoopKind::Serial, facts, again);
  }
  Block copies;
  std::optional<Region> source;
  if (update.value->op == Op::Load) {
    const Expr& element = update.value->args[0];
    if (in_unified(element->buffer) && is_true(mask_of(element))) source = swept_region(element, loop);
  }
  if (!source) {
    const Expr kept = loop.new_tile("updates", update.value->dtype, copies);
    copies.push_back(loop.with({{kept, update.value}}).as_parallel());
    source = Region::whole(kept->buffer);
  }
  source->ends.assign(source->ends.size(), Expr());
  copies.push_back(make_stmt(Copy{*source, *destination, {}}, loop.span));
  return with_atomic_stores(*update.atomic, update.value->dtype, lower(copies, facts), loop.span);
}

}  // namespace

bool is_atomic_store(const Atomic& atomic) {
  const DType dtype = atomic.value->dtype;
  return (atomic.op == Op::Add || atomic.op == Op::Max || atomic.op == Op::Min) && !atomic.previous &&
         atomic.order == MemoryOrder::Relaxed && (is_float(dtype) || is_signed_integer(dtype)) && bits(dtype) <= 32;
}

Block with_atomic_stores(Op op, DType dtype, const Block& stores, const Span& span) {
  const char* extremum = op == Op::Max ? "Max" : "Min";
  const std::string mode = fmt::format("SetAtomic{}<{}>", op == Op::Add ? "Add" : extremum, type_name(dtype));
  Block result = {pipe_call(Pipe::Mte3, mode, {}, {}, {}, span)};
  append(result, stores);
  result.push_back(pipe_call(Pipe::Mte3, "SetAtomicNone", {}, {}, {}, span));
  return result;
}

std::optional<Block> lower_atomic_loop(const Function& function, const Stmt& stmt, const Facts& facts,
                                       const CopyLowering& lower) {
  const auto* loop = as<Parallel>(stmt);
  const auto* atomic = loop != nullptr && loop->body.size() == 1 ? as<Atomic>(loop->body[0]) : nullptr;
  if (atomic == nullptr || atomic->place->buffer->scope != Scope::Global || !is_atomic_store(*atomic)) {
    return std::nullopt;
  }
  try {
    return lower_parallel(function, stmt, facts, [&](const ElementLoop& refined, const Facts& known) {
      return combine_into_tensor(refined, known, lower);
    });
  } catch (const NotVectorizable&) {
    return std::nullopt;
  }
}

}  // namespace tw::ascend
