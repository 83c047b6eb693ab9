#include <algorithm>
#include <bit>

#include "te/automatic/kernels.h"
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
constexpr double kBlocksForProcessor = 4;
constexpr double kMostParts = 512;
/// So many rows of any width are a whole number of the vectors that a core keeps in flight.
constexpr int64_t kRowsAbreast = 64;

/// Whether it runs down a tall matrix whose rows are too short for a core's vectors, and may take them in any order.
bool has_few_columns(const Stage& stage, const Hardware& hardware) {
  const std::vector<Axis>& row = stage.reduction->axes;
  if (hardware.gpu || row.size() != 1 || stage.axes.empty() || !combiner_of(stage.reduction->reducer)) return false;
  const Axis& column = stage.axes.back();
  const int64_t width = as_int(column->extent).value_or(kShortestRun);
  if (width >= kShortestRun || as_int(row[0]->extent).value_or(INT64_MAX) < kRowsAbreast * kRowsAbreast) return false;
  const std::vector<Expr> places = places_read(stage);
  return !places.empty() && std::ranges::all_of(places, [&](const Expr& element) {
    const std::vector<Expr> indices = indices_of(element);
    if (!uses_any(element, {row[0], column})) return true;
    return indices.size() > 1 && indices.back() == column->var && indices[indices.size() - 2] == row[0]->var &&
           is_int(element->buffer->shape.back(), width);
  });
}

int64_t whole_parts(double parts, const Axis& split) {
  const uint64_t whole = std::bit_floor(static_cast<uint64_t>(parts));
  return whole < 4 ? 1 : std::min(static_cast<int64_t>(whole), as_int(split->extent).value_or(INT64_MAX));
}

/// Parts lie side by side in a block's tile, so few columns need many.
int64_t choose_parts_of_columns(const Stage& stage, const gpu::Device& gpu) {
  const std::vector<Axis>& row = stage.reduction->axes;
  const double elements = estimated_count(stage.axes);
  const double parts = 2 * kBlocksForProcessor * gpu.multiprocessors * kColumnsForBlock / elements;
  if (!is_constant(row)) return whole_parts(std::min(parts, kMostParts), row[0]);
  const double terms = estimated_count(row);
  return terms * elements < kLeastWork
             ? 1
             : whole_parts(std::min(parts, terms * kColumnsForBlock / kTermsForBlock), row[0]);
}

int64_t choose_parts(const Stage& stage, int64_t abreast, const Hardware& hardware) {
  if (hardware.gpu && suits_columns(stage, hardware)) return choose_parts_of_columns(stage, *hardware.gpu);
  const std::vector<Axis>& row = stage.reduction->axes;
  // Few columns all go to one block, and so count as one long row.
  const double columns = abreast > 1 ? estimated_count({stage.axes.back()}) : 1;
  const double elements = estimated_count(stage.axes) / columns;
  const bool by_rows = abreast > 1 || suits_rows(stage, hardware);
  const double blocks = kBlocksForProcessor * (hardware.gpu ? hardware.gpu->multiprocessors : hardware.cores);
  const double wanted = by_rows ? blocks : blocks * (hardware.gpu ? 128 : 64);
  double parts = std::min(wanted / elements, kMostParts);
  if (is_constant(row) || elements > kFewElements) {
    const double terms = estimated_count(row) * columns;
    parts = terms * elements < kLeastWork ? 1 : std::min(parts, terms / (by_rows ? kTermsForBlock : kTermsForThread));
  }
  return whole_parts(parts, row[0]);
}

std::vector<Stage> in_parts(const Stage& stage, int64_t parts, int64_t abreast) {
  const Axis& whole = stage.reduction->axes[0];
  const Expr count = integer(parts, whole->var->dtype);
  const Axis part = make_axis("part", integer(0), count, AxisKind::Spatial);
  const Axis within = reduce_axis(ceil_div(whole->extent, parts * abreast), whole->var->name);
  Expr index = part->var * within->extent + within->var;

  Compute partial{stage.axes, stage.values, stage.reduction};
  partial.axes.insert(partial.axes.begin(), part);
  if (abreast > 1) {
    const Axis rank = make_axis("rank", integer(0), integer(abreast, count->dtype), AxisKind::Spatial);
    partial.axes.insert(partial.axes.end() - 1, rank);
    index = index * abreast + rank->var;
  }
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
  if (abreast > 1) {
    total.reduction->axes.push_back(reduce_axis(integer(abreast, count->dtype), "rank"));
    indices[indices.size() - 2] = total.reduction->axes[1]->var;
  }
  std::vector<Buffer> partials;
  for (size_t i = 0; i < stage.outputs.size(); ++i) {
    const Buffer& output = stage.outputs[i];
    partials.push_back(make_buffer(output->name + ".parts", output->dtype, Scope::Global, shape, stage.span));
    total.values[i] = load(place(partials.back(), indices));
  }
  return {make_stage({stage.name, {}, stage.span}, partial, partials), total};
}

/// The same sum in `wide`, and a stage that rounds it.
std::pair<Stage, Stage> widened(const Stage& stage, DType wide) {
  const Buffer& output = stage.outputs[0];
  Stage sum = stage;
  sum.outputs = {make_buffer(output->name + ".wide", wide, Scope::Global, output->shape, stage.span)};
  sum.values = {cast(wide, stage.values[0])};
  sum.reduction->init = {cast(wide, start_of(*stage.reduction)[0])};
  sum.reduction->reducer = Reducer::of(Op::Add, wide);
  Stage rounding = stage;
  rounding.reduction.reset();
  rounding.values = {cast(output->dtype, load(place(sum.outputs[0], stage.indices)))};
  return {sum, rounding};
}

}  // namespace

std::vector<Stage> split_reduction(const Stage& stage, const Hardware& hardware) {
  if (!stage.reduction || stage.reduction->axes.empty() || is_product(stage) || !is_rectangular(stage)) return {};
  const int64_t abreast = has_few_columns(stage, hardware) ? kRowsAbreast : 1;
  const int64_t parts = choose_parts(stage, abreast, hardware);
  if (parts == 1 && abreast == 1) return {};
  const DType wide = accumulator_type(stage, 0);
  if (stage.reduction->reducer.plain_op() != Op::Add || wide == stage.values[0]->dtype)
    return in_parts(stage, parts, abreast);
  // Parts may overflow a narrow type, or cancel, where their total does not.
  const auto [sum, rounding] = widened(stage, wide);
  std::vector<Stage> stages = in_parts(sum, parts, abreast);
  stages.push_back(rounding);
  return stages;
}

}  // namespace tw::te::automatic
