#include <algorithm>
#include <bit>

#include "te/automatic/partition.h"

namespace tw::te::automatic {
namespace {

/// The fewest terms that are worth a block, and a thread or lane.
constexpr double kTermsForBlock = 16384;
constexpr double kTermsForThread = 64;
/// Less work than this takes no longer than the second launch would.
constexpr double kLeastWork = 65536;
/// A symbolic range is taken to be long only where nothing else can run in parallel.
constexpr double kFewElements = 4;
constexpr double kMostParts = 512;

int64_t choose_parts(const Stage& stage, const Hardware& hardware) {
  const std::vector<Axis>& row = stage.reduction->axes;
  const double elements = estimated_count(stage.axes);
  const bool by_rows = suits_rows(stage);
  const double blocks = 4.0 * (hardware.gpu ? hardware.gpu->multiprocessors : hardware.cores);
  const double wanted = by_rows ? blocks : blocks * (hardware.gpu ? 128 : 64);
  double parts = std::min(wanted / elements, kMostParts);
  if (is_constant(row) || elements > kFewElements) {
    const double terms = estimated_count(row);
    parts = terms * elements < kLeastWork ? 1 : std::min(parts, terms / (by_rows ? kTermsForBlock : kTermsForThread));
  }
  const uint64_t whole = std::bit_floor(static_cast<uint64_t>(parts));
  return whole < 4 ? 1 : std::min(static_cast<int64_t>(whole), as_int(row[0]->extent).value_or(INT64_MAX));
}

}  // namespace

std::optional<std::pair<Stage, Stage>> split_reduction(const Stage& stage, const Hardware& hardware) {
  if (!stage.reduction || stage.reduction->axes.empty() || is_product(stage) || !is_rectangular(stage))
    return std::nullopt;
  const int64_t parts = choose_parts(stage, hardware);
  if (parts == 1) return std::nullopt;

  const Axis& whole = stage.reduction->axes[0];
  const Expr count = integer(parts, whole->var->dtype);
  const Axis part = make_axis("part", integer(0), count, AxisKind::Spatial);
  const Axis within = reduce_axis(ceil_div(whole->extent, parts), whole->var->name);
  const Expr index = part->var * within->extent + within->var;

  Compute partial{stage.axes, stage.values, stage.reduction};
  partial.axes.insert(partial.axes.begin(), part);
  partial.reduction->axes[0] = within;
  partial.reduction->where = both(lt(whole->var, whole->extent), stage.reduction->where);
  partial.reduction->init.clear();
  for (Expr& value : partial.values) value = substitute(value, {{whole->var, index}});
  partial.reduction->where = substitute(partial.reduction->where, {{whole->var, index}});

  Stage total = stage;
  total.reduction->axes = {reduce_axis(count, "part")};
  total.reduction->where = boolean(true);
  std::vector<Expr> shape(partial.axes.size());
  std::ranges::transform(partial.axes, shape.begin(), &AxisNode::extent);
  std::vector<Expr> indices = vars_of(partial.axes);
  indices[0] = total.reduction->axes[0]->var;
  std::vector<Buffer> partials;
  for (size_t i = 0; i < stage.outputs.size(); ++i) {
    const Buffer& output = stage.outputs[i];
    partials.push_back(make_buffer(output->name + ".parts", output->dtype, Scope::Global, shape, stage.span));
    total.values[i] = load(place(partials.back(), indices));
  }
  return std::pair(make_stage({stage.name, {}, stage.span}, partial, partials), total);
}

}  // namespace tw::te::automatic
