#include "te/automatic/grouped_images.h"

#include <algorithm>

#include "te/automatic/contraction_form.h"

namespace tw::te::automatic {
namespace {

bool loads_patches(const FusedSum& sum) {
  const std::optional<Contraction> form = as_contraction(sum, true);
  return form && form->patches && form->patches->in_place;
}

bool suits_threads(const FusedSum& sum) {
  std::optional<Contraction> form = as_contraction(sum, true);
  if (form) detect_thread_rows(*form);
  return form && form->has_thread_rows;
}

/// The dimension in which a result's group and a summed axis together choose the element, unless that is the last.
std::optional<ptrdiff_t> find_channels(const Expr& element, const FusedSum& sum) {
  const auto is_group = [&](const Expr& part) { return part->op == Op::FloorDiv && uses_any(part, sum.axes); };
  const std::vector<Expr> indices = indices_of(element);
  for (ptrdiff_t d = 0; d + 1 < std::ssize(indices); ++d) {
    if (uses_any(indices[d], sum.summed) && any_of(indices[d], is_group)) return d;
  }
  return std::nullopt;
}

std::vector<Expr> moved_last(std::vector<Expr> items, ptrdiff_t position) {
  std::rotate(items.begin() + position, items.begin() + position + 1, items.end());
  return items;
}

}  // namespace

std::optional<GroupedImages> with_channels_last(const FusedSum& sum) {
  Expr images;
  visit(sum.term, [&](const Expr& part) {
    if (part->op == Op::Place && find_channels(part, sum)) images = part;
  });
  if (!images) return std::nullopt;
  const ptrdiff_t channels = find_channels(images, sum).value();
  const Buffer& tensor = images->buffer;
  const std::vector<Expr> shape = moved_last(tensor->shape, channels);
  const Buffer copy = make_buffer(tensor->name + "_channels_last", tensor->dtype, Scope::Global, shape, sum.span);

  FusedSum reading_copy = sum;
  reading_copy.term = rewrite(sum.term, [&](const Expr& part) {
    return part == images ? place(copy, moved_last(indices_of(images), channels), mask_of(images)) : part;
  });
  if (!loads_patches(reading_copy) || loads_patches(sum) || suits_threads(sum)) return std::nullopt;

  const std::vector<Axis> axes = spatial_axes(shape);
  std::vector<Expr> source = vars_of(axes);
  std::rotate(source.begin() + channels, source.end() - 1, source.end());
  return GroupedImages{make_stage({copy->name, {}, sum.span}, {axes, {load(place(tensor, source))}}, {copy}),
                       reading_copy};
}

}  // namespace tw::te::automatic
