#include "te/automatic/automatic.h"

#include <algorithm>
#include <bit>

#include "support/error.h"
#include "te/automatic/contraction.h"
#include "te/automatic/grouped_images.h"
#include "te/automatic/kernels.h"
#include "te/automatic/partition.h"
#include "te/parameters.h"

namespace tw::te::automatic {
namespace {

/// An epilogue is one expression, in which a value that is used twice counts twice.
constexpr uint32_t kLargestEpilogue = 4096;

/// The group, if it is one sum and its epilogue.
std::optional<FusedSum> as_sum(const Group& group) {
  const Stage& first = group.first();
  if (group.row.empty() || first.reduction->reducer.plain_op() != Op::Add || !is_rectangular(first))
    return std::nullopt;
  const DType dtype = first.values[0]->dtype;
  const Expr term = select(first.reduction->where, first.values[0], constant({dtype, 0}));
  FusedSum sum{first.name, first.span, group.axes, group.row, term, make_var("total", dtype)};
  Substitution values{{group.members[0].results[0], finish_reduction(first, sum.total)}};
  for (size_t position = 1; position < group.members.size(); ++position) {
    const Member& member = group.members[position];
    if (member.spans_row || member.stage.reduction) return std::nullopt;
    for (size_t i = 0; i < member.results.size(); ++i) {
      const Expr value = substitute(member.stage.values[i], values);
      if (value->size > kLargestEpilogue) return std::nullopt;
      values[member.results[i]] = value;
    }
  }
  for (const Stmt& store : substitute(store_results(group, false, boolean(true)), values))
    sum.results.push_back(*tw::as<Store>(store));
  return sum;
}

/// Tiles overhang their tensors, and values are computed ahead of the conditions that guard them. The simplifier
/// removes the masks that it can prove true.
void add_kernel(Function& function, std::string_view kind, Kernel kernel) {
  kernel.name = fmt::format("{}_{}", kind, function.kernels.size());
  kernel.body = rewrite_exprs(kernel.body, [](const Expr& part) {
    if (part->op != Op::Place || part->buffer->scope != Scope::Global) return part;
    const std::vector<Expr> indices = indices_of(part);
    return place(part->buffer, indices, both(mask_of(part), in_bounds(part->buffer, indices)));
  });
  function.kernels.push_back(std::move(kernel));
}

bool shares_rows(const Group& group, const Hardware& hardware) {
  const ScheduleOverrides& overrides = hardware.overrides;
  // A product has results enough for every thread, and neighbours among them read the same operands.
  if (!overrides.shares_rows)
    return (group.suits_rows || group.suits_columns) && (overrides.stages_operands || !group.is_product);
  const auto is_able = [&](const Member& member) {
    return !member.stage.reduction || allows_rows(member.stage, hardware);
  };
  return *overrides.shares_rows && allows_rows(group.first(), hardware) && std::ranges::all_of(group.members, is_able);
}

void add_plain(Function& function, const Group& group, const Hardware& hardware) {
  const bool by_rows = shares_rows(group, hardware);
  Kernel kernel = (by_rows ? row_kernel : point_kernel)(merge_axes(group), hardware);
  if (const std::optional<int64_t> block = hardware.overrides.block; block && hardware.gpu)
    kernel.threads = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(*block, gpu::kWarp))));
  add_kernel(function, by_rows ? "rows" : "points", std::move(kernel));
}

void add_group(Function& function, const Group& group, const Hardware& hardware) {
  std::optional<FusedSum> sum = as_sum(group);
  const bool may_load_patches = sum && hardware.has_wgmma() && hardware.overrides.stages_operands;
  if (const auto grouped = may_load_patches ? with_channels_last(*sum) : std::nullopt) {
    Group copy = start_group(grouped->copy, hardware);
    copy.members[0].stored = {true};
    function.scratch.push_back(grouped->copy.outputs[0]);
    add_plain(function, copy, hardware);
    sum = grouped->sum;
  }
  if (!sum || !add_contraction(function, *sum, hardware)) add_plain(function, group, hardware);
}

void add_step(Function& function, const Step& step, const Hardware& hardware) {
  if (const auto* group = std::get_if<Group>(&step)) {
    add_group(function, *group, hardware);
  } else if (const auto& sweep = std::get<Sweep>(step); !sweep.cell.empty()) {
    add_kernel(function, "scan", sweep_kernel(sweep, hardware));
  }
}

}  // namespace
}  // namespace tw::te::automatic

namespace tw::te {

Function schedule_automatically(const std::string& name, const std::vector<Argument>& arguments,
                                const Hardware& hardware) {
  Function function{.name = name, .is_functional = true};
  declare(function, arguments);
  std::vector<Operation> outputs;
  for (const Argument& argument : arguments) {
    if (const auto* tensor = std::get_if<Tensor>(&argument)) outputs.push_back(tensor->op);
  }
  if (!outputs.empty()) function.span = outputs.back()->span;
  if (hardware.candidate < 0) refuse(function.span, "candidate must be at least 0, but is {}", hardware.candidate);
  for (const automatic::Step& step : automatic::partition(function, outputs, hardware))
    automatic::add_step(function, step, hardware);
  return function;
}

}  // namespace tw::te
