#include "targets/gpu/build.h"
#include "targets/gpu/pipeline.h"

namespace tw::gpu {

void make_persistent(Lowering& lowering, const TileOrder& order) {
  Kernel& kernel = lowering.kernel;
  const Var block = make_var("block");
  const Var launched = make_var("blocks");
  const Var visit = make_var("visit");
  Block body;
  const auto let = [&](const std::string& name, const Expr& value) {
    Var var = make_var(name);
    body.push_back(make_stmt(Let{var, value}, kernel.span));
    return var;
  };

  // A unit is the tiles of one cluster. Its number is taken apart lowest digit first.
  std::vector<Expr> extents;
  for (const Expr& extent : kernel.grid) extents.push_back(maximum(extent, 0));
  const int visits_per_unit = order.folds ? 2 : 1;
  extents[order.first_axis] = ceil_div(extents[order.first_axis], order.cluster * visits_per_unit);
  Expr units = integer(1);
  for (const Expr& extent : extents) units = units * extent;
  const Expr first_unit = block / order.cluster;
  const Expr clusters = launched / order.cluster;
  Expr rest = let("unit", first_unit + visit / visits_per_unit * clusters);
  std::vector<Expr> position(extents.size());
  const Expr& height = extents[order.first_axis];
  if (order.second_axis) {
    const Expr& width = extents[*order.second_axis];
    const Expr in_plane = extents.size() > 2 ? let("in_plane", rest % (height * width)) : rest;
    const Var band = let("band", in_plane / (width * order.band));
    const Var in_band = let("in_band", in_plane % (width * order.band));
    const Expr rows = lowering.facts().divides(order.band, height)
                          ? integer(order.band)
                          : let("rows", minimum(height - band * order.band, order.band));
    position[order.first_axis] = band * order.band + in_band % rows;
    // Odd bands run backwards, and so start on the tiles that are still in L2.
    position[*order.second_axis] = select(eq(band % 2, 0), in_band / rows, width - 1 - in_band / rows);
    rest = rest / (height * width);
  } else {
    position[order.first_axis] = rest % height;
    rest = rest / height;
  }
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (position[axis]) continue;
    position[axis] = rest % extents[axis];
    rest = rest / extents[axis];
  }
  Expr& along = position[order.first_axis];
  along = along * order.cluster + block % order.cluster;
  Block work = kernel.body;
  if (order.folds) {
    const Expr mirrored = kernel.grid[order.first_axis] - 1 - along;
    const Expr is_first = eq(visit % 2, 0);
    // The middle tile of an odd count is its own mirror image.
    if (!lowering.facts().divides(2, kernel.grid[order.first_axis]))
      work = {when(either(is_first, ne(along, mirrored)), work, kernel.span)};
    along = select(is_first, mirrored, along);
  }

  // The clamp sends the partner of an odd block out to that same tile, and tells later proofs each index's range.
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    body.push_back(make_stmt(Let{kernel.block_vars[axis], maximum(minimum(position[axis], kernel.grid[axis] - 1), 0)},
                             kernel.span));
  }
  append(body, work);
  kernel.body = {make_stmt(
      For{visit, integer(0), ceil_div(units - first_unit, clusters) * visits_per_unit, body, LoopKind::Pipelined},
      kernel.span)};
  kernel.grid = {lowering.facts().simplify(units * order.cluster)};
  kernel.block_vars = {block};
  kernel.launch.cluster = order.cluster;
  kernel.launch.launched_blocks = launched;
  lowering.plan.tile_loop = visit;
}

}  // namespace tw::gpu
