#include "targets/ascend/vector/temporaries.h"

#include "support/arithmetic.h"

namespace tw::ascend {

Temporaries::Layout Temporaries::layout_of(Dimensions dimensions) const {
  Layout layout{std::vector<int64_t>(box_.size())};
  int64_t stride = 1;
  for (size_t d = box_.size(); d-- > 0;) {
    if ((dimensions >> d & 1) == 0) continue;
    layout.strides[d] = stride;
    layout.flat = {box_[d].count * stride, box_[d].most * stride};
    stride = round_up(layout.flat.most, granule_);
  }
  return layout;
}

Box Temporaries::box_of(Dimensions dimensions) const {
  Box box;
  for (size_t d = 0; d < box_.size(); ++d) {
    if ((dimensions >> d & 1) != 0) box.push_back(box_[d]);
  }
  return box.empty() ? Box{Extent::of(1)} : box;
}

Box Temporaries::padded_box_of(Dimensions dimensions) const {
  Box box = box_of(dimensions);
  if (box.size() > 1) box.back() = Extent::of(round_up(box.back().most, granule_));
  return box;
}

bool Temporaries::is_flat(const Lanes& lanes, Dimensions dimensions) const {
  const Layout layout = layout_of(dimensions);
  const Box box = box_of(dimensions);
  int64_t inner = 1;
  for (size_t d = 1; d < box.size(); ++d) inner *= as_int(box[d].count).value_or(0);
  return lanes.strides == layout.strides && inner * box[0].most == layout.flat.most;
}

Lanes Temporaries::take(DType dtype, Dimensions dimensions, bool is_spread) {
  Layout layout = layout_of(dimensions);
  // Comparisons run on to the end of a repeat.
  int64_t elements = round_up(layout.flat.most, kRepeatBytes / bytes(dtype));
  if (dtype == DType::Bool) {
    dtype = DType::U16;
    elements /= 16;
  } else if (is_spread) {
    elements = round_up(layout.flat.most, kSpreadElements) * block_elements(dtype);
    for (int64_t& stride : layout.strides) stride *= block_elements(dtype);
  }
  std::vector<Buffer>& spare = spare_[{dtype, elements}];
  if (spare.empty()) {
    spare.push_back(make_tile_in(Bank::Unified, name_, dtype, {elements}, span_));
    out_.push_back(make_stmt(Allocate{spare.back()}, span_));
    allocated_bytes_ += footprint(spare.back());
  }
  const Buffer tile = spare.back();
  spare.pop_back();
  return {place(tile, {integer(0)}), layout.strides, Region::whole(tile)};
}

void Temporaries::release(const Buffer& tile) { spare_[{tile->dtype, tile_shape(tile)[0]}].push_back(tile); }

}  // namespace tw::ascend
