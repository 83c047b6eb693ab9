#include "targets/gpu/tma.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "targets/gpu/boxes.h"
#include "targets/gpu/build.h"
#include "targets/gpu/patches.h"
#include "transform/flatten.h"

namespace tw::gpu {
namespace {

constexpr int64_t kLongestBoxSide = 256;
constexpr int64_t kBoxAlignment = 128;
constexpr std::string_view kNoMatrix =
    "it is not a row or a matrix along the last dimension of a tensor of rank 5 or less";
constexpr std::string_view kOddPitch = "the tensor's rows are not multiples of 16 bytes apart";

bool is_known_at_launch(const Function& function, const Buffer& tensor) {
  return std::find(function.parameters.begin(), function.parameters.end(), Parameter(root(tensor))) !=
             function.parameters.end() ||
         std::find(function.scratch.begin(), function.scratch.end(), root(tensor)) != function.scratch.end();
}

std::string obstacle_to_tma(const Lowering& lowering, const Region& region, const Facts& facts) {
  const Buffer& tensor = region.buffer;
  if (!lowering.device.is_hopper()) return "TMA needs sm_90a";
  if (!lowering.context.options.use_tma) return "TMA is switched off";
  if (tensor->scope != Scope::Global || !is_known_at_launch(lowering.function, tensor))
    return "the tensor's address is not known at launch";
  if (!lowering.function.assumptions.aligned) return "a tensor is empty or does not start on a multiple of 16 bytes";
  if (bits(tensor->dtype) < 8) return "its elements are smaller than a byte";
  const size_t rank = tensor->shape.size() - lowering.plan.patches.count(tensor);
  if (rank == 0 || rank > kMaxTensorMapRank || region.extents.back() == 1) {
    return std::string(kNoMatrix);
  }
  if (!is_int(tensor->strides.back(), 1)) return "the tensor's last dimension is not contiguous";
  const int64_t granule = 16 / bytes(tensor->dtype);
  for (size_t d = 0; d < tensor->shape.size(); ++d) {
    if (region.ends[d]) return "the slice may end before the tile does";
    // A call for which a size overflows its type is refused.
    const bool is_short = tensor->shape[d]->dtype == DType::I32 || facts.proves(le(tensor->shape[d], kMaxDimension));
    if (region.corner[d]->dtype != DType::I32 || !is_short) return "an index is wider than 32 bits";
    if (is_int(tensor->shape[d], 0)) return "the tensor is empty";
  }
  if (!facts.divides(granule, region.corner.back()) || region.extents.back() % granule != 0) {
    return "the tile's rows do not start and end on multiples of 16 bytes";
  }
  const bool is_aligned = std::all_of(tensor->strides.begin(), tensor->strides.end() - 1,
                                      [&](const Expr& stride) { return facts.divides(granule, stride); });
  return is_aligned ? "" : std::string(kOddPitch);
}

int64_t rows_of(const Region& tile) { return tile.extents.size() > 1 ? tile.extents.end()[-2] : 1; }

/// The largest box that tiles the copy, cut into `parts` or a multiple of that; nothing if no box does.
std::optional<Box> box_for(const Lowering& lowering, const Copy& copy, int64_t parts) {
  const Region& tile = copy.tile_side();
  const int swizzle = lowering.plan.swizzle_of(tile.buffer);
  const int64_t rows = rows_of(tile);
  const int64_t columns = tile.extents.back();
  const int64_t element_bytes = bytes(tile.buffer->dtype);
  if (rows * columns != product(tile.extents)) return std::nullopt;
  Box box{{}, {}, rows, swizzle != 0 ? swizzle / element_bytes : columns, swizzle};
  // A box is dense in shared memory, so a row-major tile is cut along one side only.
  int64_t& side = rows == 1 ? box.columns : box.rows;
  const int64_t whole = side;
  const int64_t alignment = std::max<int64_t>(kBoxAlignment, 8 * int64_t{swizzle});
  for (side = std::min(whole, kLongestBoxSide); side >= 1; --side) {
    const int64_t boxes = rows * columns / (box.rows * box.columns);
    if (whole % side == 0 && box.columns <= kLongestBoxSide && boxes % parts == 0 &&
        box.rows * box.columns * element_bytes % alignment == 0 && extents_of_rows(copy.global_side(), box.rows)) {
      return box;
    }
  }
  return std::nullopt;
}

/// Whether boxes that are dense in shared memory, and start where TMA needs them to, can make up this part of a tile.
bool is_made_of_boxes(const Region& part, int swizzle, const Facts& facts) {
  if (part.is_whole() && !part.buffer->owner) return true;
  if (std::ranges::any_of(part.ends, [](const Expr& end) { return static_cast<bool>(end); })) return false;
  const Buffer& tile = part.buffer;
  const int64_t element_bytes = bytes(tile->dtype);
  if (swizzle != 0) {
    const int64_t panel = swizzle / element_bytes;
    return part.extents.back() % panel == 0 && facts.divides(panel, part.corner.back()) &&
           facts.divides(8, part.corner.end()[-2]);
  }
  return (rows_of(part) == 1 || part.extents.back() == tile_shape(tile).back()) &&
         tile_bytes(root(tile)) % kBoxAlignment == 0 &&
         facts.divides(kBoxAlignment / element_bytes, flat_offset(tile, part.corner, facts));
}

/// Adds the map to the launch, unless an equal one is there.
int index_of_map(GpuLaunch& launch, TensorMap map) {
  const auto known = std::find_if(launch.tensor_maps.begin(), launch.tensor_maps.end(), [&](const TensorMap& other) {
    return other.tensor == map.tensor && other.box == map.box && other.swizzle_bytes == map.swizzle_bytes &&
           other.walks == map.walks;
  });
  const auto index = static_cast<int>(known - launch.tensor_maps.begin());
  if (known == launch.tensor_maps.end()) launch.tensor_maps.push_back(std::move(map));
  return index;
}

/// As `tensor_copy`, for a region of a tensor of patches.
TensorCopy im2col_copy(GpuLaunch& launch, const Patches& patches, std::vector<Expr> corner, const Box& box) {
  const Buffer& images = patches.images;
  corner.end()[-2] = corner.end()[-2] + box.row;
  corner.back() = corner.back() + box.column;
  const std::vector<Expr> base = base_in_images(patches, corner);
  const TensorMap map{images,
                      {images->shape.rbegin(), images->shape.rend()},
                      {images->strides.rbegin(), images->strides.rend()},
                      {box.columns, box.rows},
                      box.swizzle,
                      patches.walks};
  return {.map = index_of_map(launch, map),
          .coordinates = {base.rbegin(), base.rend()},
          .offsets = {corner.rbegin() + 2, corner.rend() - 1}};
}

}  // namespace

std::string obstacle_to_tma_copy(const Lowering& lowering, const Copy& copy, const Facts& facts) {
  const Region& tile = copy.tile_side();
  const Region& tensor = copy.global_side();
  const bool loads = &tensor == &copy.source;
  std::string obstacle = (loads ? obstacle_to_tma : obstacle_to_tma_store)(lowering, tensor, facts);
  if (!obstacle.empty() && obstacle != kOddPitch) return obstacle;
  if (tile.squeezed().size() > 2) return std::string(kNoMatrix);
  const auto is_float32 = [](const Region& side) {
    return bits(side.buffer->dtype) == 32 && is_float(side.buffer->dtype);
  };
  if (tile.buffer->dtype != tensor.buffer->dtype && !(is_float32(tile) && is_float32(tensor))) return "it converts";
  if (loads && copy.fallback != constant({copy.fallback->dtype, 0})) return "elements past the edge are not zero";
  if (!obstacle.empty()) return obstacle;
  if (!is_made_of_boxes(tile, lowering.plan.swizzle_of(tile.buffer), facts))
    return "the slice of the tile is not aligned to whole rows, or to whole blocks of its swizzle";
  if (tile.extents.back() == 1 || !box_for(lowering, copy, 1)) {
    return "the tile does not cut into boxes of multiples of 128 bytes and at most 256 elements a side";
  }
  return "";
}

bool only_pitch_prevents_tma(const Lowering& lowering, const Copy& copy, const Facts& facts) {
  return obstacle_to_tma_copy(lowering, copy, facts) == kOddPitch;
}

bool can_multicast(const Lowering& lowering, const Copy& copy, int cluster) {
  return box_for(lowering, copy, cluster).has_value();
}

Block move_by_tma(Lowering& lowering, const Copy& copy, const Expr& barrier, const Expr& rank, const Span& span) {
  GpuLaunch& launch = lowering.kernel.launch;
  const Region& tile = copy.tile_side();
  const int64_t parts = rank ? launch.cluster : 1;
  Box box = box_for(lowering, copy, parts).value();
  const int64_t boxes_down = rows_of(tile) / box.rows;
  const int64_t each = boxes_down * (tile.extents.back() / box.columns) / parts;
  const auto issue = [&](const Var& index) {
    const Expr number = rank ? rank * each + index : index;
    box.row = number % boxes_down * box.rows;
    box.column = number / boxes_down * box.columns;
    std::vector<Expr> indices = tile.corner;
    if (indices.size() > 1) indices.end()[-2] = indices.end()[-2] + box.row;
    indices.back() = indices.back() + box.column;
    const Region& tensor = copy.global_side();
    const auto patches = lowering.plan.patches.find(tensor.buffer);
    TensorCopy move = patches == lowering.plan.patches.end() ? tensor_copy(launch, tensor, box)
                                                             : im2col_copy(launch, patches->second, tensor.corner, box);
    move.shared = place(tile.buffer, indices);
    move.barrier = barrier;
    move.multicast = rank ? (1 << launch.cluster) - 1 : 0;
    if (lowering.plan.streamed.contains(tile.buffer)) move.evict_first = lowering.plan.streamed.at(tile.buffer);
    return Block{make_stmt(move, span)};
  };
  return {repeat("box", each, LoopKind::Unrolled, issue, span)};
}

std::string obstacle_to_tma_store(const Lowering& lowering, const Region& destination, const Facts& facts) {
  if (std::string obstacle = obstacle_to_tma(lowering, destination, facts); !obstacle.empty()) return obstacle;
  if (!facts.divides(16 / bytes(destination.buffer->dtype), destination.buffer->shape.back()))
    return "the tensor's rows are not multiples of 16 bytes long";
  const bool starts_inside = std::all_of(destination.corner.begin(), destination.corner.end(),
                                         [&](const Expr& index) { return facts.proves(le(0, index)); });
  return starts_inside ? "" : "the tile may start at a negative index";
}

TensorCopy tensor_copy(GpuLaunch& launch, const Region& region, const Box& box) {
  const Buffer& tensor = region.buffer;
  TensorMap map{tensor, {}, {}, {}, box.swizzle};
  TensorCopy result;
  Shape sides = extents_of_rows(region, box.rows).value();
  sides.back() = box.columns;
  Expr row = box.row;
  int64_t rows_left = product(region.extents) / region.extents.back();
  for (size_t d = tensor->shape.size(); d-- > 0;) {
    Expr coordinate = region.corner[d];
    if (d + 1 == tensor->shape.size()) {
      coordinate = coordinate + box.column;
    } else if (region.extents[d] > 1) {
      rows_left /= region.extents[d];
      coordinate = coordinate + (rows_left == 1 ? row : row % region.extents[d]);
      row = row / region.extents[d];
    }
    map.extents.push_back(tensor->shape[d]);
    map.strides.push_back(tensor->strides[d]);
    map.box.push_back(sides[d]);
    result.coordinates.push_back(coordinate);
  }
  result.map = index_of_map(launch, std::move(map));
  return result;
}

}  // namespace tw::gpu
