#include "te/automatic/kernels.h"

#include <algorithm>

#include "te/automatic/tuned_sizes.h"
#include "transform/long_sums.h"

namespace tw::te::automatic {
namespace {

/// A window of up to so many terms is written out.
constexpr double kMostUnrolledTerms = 16;

Block loop_over_row(const Group& group, Block body) {
  const bool is_short = is_constant(group.row) && estimated_count(group.row) <= kMostUnrolledTerms;
  return loop_over(group.row, std::move(body), is_short ? LoopKind::Unrolled : LoopKind::Serial);
}

Block reduce_serially(const Group& group, size_t position) {
  const Member& member = group.members[position];
  const Stage& stage = member.stage;
  const Reduction& reduction = *stage.reduction;
  Block block;
  std::vector<Expr> cells;
  std::vector<Expr> totals;
  for (size_t i = 0; i < stage.values.size(); ++i) {
    const Buffer cell = make_tile(stage.name, accumulator_type(stage, i), Scope::Local, {1}, stage.span);
    cells.push_back(place(cell, {integer(0)}));
    totals.push_back(load(cells[i]));
    block.push_back(make_stmt(Allocate{cell}, stage.span));
    block.push_back(make_stmt(Store{cells[i], cast(cell->dtype, start_of(reduction)[i])}, stage.span));
  }
  const std::optional<Op> op = reduction.reducer.plain_op();
  const std::optional<Combiner> combiner = combiner_of(reduction.reducer);
  Block step = define_row_values(group, position);
  // A reducer may read a term in one branch only, and its load would then wait for the terms before it.
  std::vector<Expr> terms = stage.values;
  for (size_t i = 0; !op && i < terms.size(); ++i) {
    terms[i] = make_var("term", terms[i]->dtype);
    step.push_back(make_stmt(Let{terms[i], stage.values[i]}, stage.span));
  }
  const std::vector<Expr> joined = combiner ? std::vector{combiner->join(totals[0], cast(totals[0]->dtype, terms[0]))}
                                            : reduction.reducer.join(totals, terms);
  // Every new value is made of the old ones, before any is stored.
  Block stores;
  for (size_t i = 0; i < joined.size(); ++i) {
    const Var next = make_var("next", joined[i]->dtype);
    step.push_back(make_stmt(Let{next, select(reduction.where, joined[i], totals[i])}, stage.span));
    stores.push_back(make_stmt(Store{cells[i], next}, stage.span));
  }
  append(step, stores);
  const Block loops = loop_over_row(group, std::move(step));
  append(block, op == Op::Add && !group.row.empty() ? in_stretches(loops[0], cells) : loops);
  for (size_t i = 0; i < totals.size(); ++i)
    block.push_back(make_stmt(Let{member.results[i], cast(member.results[i]->dtype, totals[i])}, stage.span));
  return block;
}

void define_values(const Member& member, Block& block) {
  for (size_t i = 0; i < member.results.size(); ++i)
    block.push_back(make_stmt(Let{member.results[i], member.stage.values[i]}, member.stage.span));
}

}  // namespace

Expr count_of(const std::vector<Axis>& axes) {
  if (axes.size() == 1) return axes[0]->extent;
  const DType dtype = is_constant(axes) && estimated_count(axes) <= kMaxDimension ? DType::I32 : DType::I64;
  Expr count = integer(1, dtype);
  for (const Axis& axis : axes) count = count * cast(dtype, axis->extent);
  return count;
}

void unflatten(const std::vector<Axis>& axes, const Expr& index, Substitution& values) {
  std::vector<Expr> extents(axes.size());
  std::ranges::transform(axes, extents.begin(), [&](const Axis& axis) { return cast(index->dtype, axis->extent); });
  const std::vector<Expr> digits = digits_of(index, extents);
  for (size_t d = 0; d < axes.size(); ++d) values[axes[d]->var] = cast(axes[d]->var->dtype, digits[d]);
}

Kernel start_kernel(const Span& span, const Expr& blocks, int threads) {
  return {.span = span,
          .grid = {cast(DType::I32, blocks)},
          .block_vars = {make_var("block")},
          .threads = threads,
          .thread = make_var("thread")};
}

Expr tiled_index(const Expr& tile, int64_t size, const Expr& offset, const Expr& count) {
  return cast(count->dtype, tile) * size + cast(count->dtype, offset);
}

int64_t candidate_size(const std::string& kind, int64_t best, const Hardware& hardware) {
  const int steps = std::min((hardware.candidate + 1) / 2, 2);
  int64_t size = std::max<int64_t>(hardware.candidate % 2 == 1 ? best << steps : best >> steps, 1);
  if (hardware.tuned == nullptr) return size;
  hardware.tuned->settle(kind, std::to_string(size), [&](const std::string& wanted) {
    constexpr int64_t kLargest = 1 << 22;
    int64_t power = 1;
    while (power <= kLargest && std::to_string(power) != wanted) power *= 2;
    if (power <= kLargest) size = power;
    return power <= kLargest;
  });
  return size;
}

DType accumulator_type(const Stage& stage, size_t output) {
  const DType dtype = stage.values[output]->dtype;
  const std::optional<Combiner> combiner = combiner_of(stage.reduction->reducer);
  if (!combiner || !is_float(dtype)) return dtype;
  const bool widens = combiner->op == Op::Add ? bits(dtype) < 32 : combiner->propagate_nan && bits(dtype) == 16;
  return widens ? DType::F32 : dtype;
}

Expr finish_reduction(const Stage& stage, const Expr& total) {
  const Combiner combiner = *combiner_of(stage.reduction->reducer);
  const Expr& start = start_of(*stage.reduction)[0];
  const bool is_neutral =
      start == (combiner.op == Op::Add ? constant({start->dtype, 0}) : combiner.identity(start->dtype));
  return cast(start->dtype, is_neutral ? total : combiner.join(cast(total->dtype, start), total));
}

Block define_row_values(const Group& group, size_t end) {
  Block block;
  for (size_t position = 0; position < end; ++position) {
    if (group.members[position].spans_row) define_values(group.members[position], block);
  }
  return block;
}

Block store_results(const Group& group, bool spans_row, const Expr& inside) {
  Block block;
  for (const Member& member : group.members) {
    const Stage& stage = member.stage;
    for (size_t i = 0; member.spans_row == spans_row && i < member.results.size(); ++i) {
      if (member.stored[i])
        block.push_back(
            make_stmt(Store{place(stage.outputs[i], stage.indices, inside), member.results[i]}, stage.span));
    }
  }
  return block;
}

Block loop_over(const std::vector<Axis>& axes, Block body, LoopKind kind) {
  for (size_t d = axes.size(); d-- > 0;)
    body = {make_stmt(For{axes[d]->var, axes[d]->min, axes[d]->extent, std::move(body), kind})};
  return body;
}

Block point_body(const Group& group, const Expr& inside) {
  Block block;
  for (size_t position = 0; position < group.members.size(); ++position) {
    const Member& member = group.members[position];
    if (member.stage.reduction) {
      append(block, reduce_serially(group, position));
    } else if (!member.spans_row) {
      define_values(member, block);
    }
  }
  append(block, store_results(group, false, inside));
  if (const Block stores = store_results(group, true, inside); !stores.empty()) {
    Block step = define_row_values(group, group.members.size());
    append(step, stores);
    append(block, loop_over_row(group, std::move(step)));
  }
  return block;
}

}  // namespace tw::te::automatic
