#include <algorithm>
#include <map>

#include "te/automatic/kernels.h"

namespace tw::te::automatic {
namespace {

/// Makes one axis of two neighbours.
class Merger {
 public:
  Merger(Axis outer, Axis inner)
      : outer_(std::move(outer)),
        inner_(std::move(inner)),
        merged_(make_axis(inner_->var->name, integer(0), count_of({outer_, inner_}), inner_->kind)) {}

  [[nodiscard]] const Axis& merged() const { return merged_; }

  /// Nothing unless the group sees the two only as neighbouring indices that make one run in memory.
  std::optional<std::vector<Member>> apply(std::vector<Member> members) {
    bool is_left = false;
    const auto merge = [&](const Expr& expr) {
      Expr result = rewrite(expr, [&](const Expr& part) { return part->op == Op::Place ? merge_place(part) : part; });
      is_left = is_left || uses_any(result, {outer_, inner_});
      return result;
    };
    for (Member& member : members) {
      Stage& stage = member.stage;
      stage = map_exprs(stage, merge);
      const std::vector<Expr> indices = stage.indices;
      for (size_t i = 0; i < stage.outputs.size(); ++i) {
        if (!member.stored[i]) continue;
        const Expr element = merge(place(stage.outputs[i], indices));
        stage.outputs[i] = element->buffer;
        stage.indices = indices_of(element);
      }
    }
    return is_left ? std::nullopt : std::optional(std::move(members));
  }

 private:
  Expr merge_place(const Expr& element) {
    const Buffer& buffer = element->buffer;
    std::vector<Expr> indices = indices_of(element);
    const auto first = std::ranges::find(indices, outer_->var);
    if (first == indices.end()) return element;
    const ptrdiff_t from = first - indices.begin();
    ptrdiff_t to = from + 1;
    while (to < std::ssize(indices) && is_int(buffer->shape[to], 1)) ++to;
    if (to == std::ssize(indices) || indices[to] != inner_->var || buffer->shape[from] != outer_->extent ||
        buffer->shape[to] != inner_->extent)
      return element;
    const auto join = [&](std::vector<Expr> items, const Expr& one) {
      items[from] = one;
      items.erase(items.begin() + from + 1, items.begin() + to + 1);
      return items;
    };
    Buffer& view = views_[{buffer, from}];
    if (!view) view = make_view(buffer, buffer->name, buffer->dtype, join(buffer->shape, merged_->extent));
    return place(view, join(std::move(indices), merged_->var));
  }

  Axis outer_;
  Axis inner_;
  Axis merged_;
  std::map<std::pair<Buffer, ptrdiff_t>, Buffer> views_;
};

void merge_neighbours(std::vector<Axis>& axes, std::vector<Member>& members) {
  for (size_t d = axes.size(); d-- > 1;) {
    Merger merger(axes[d - 1], axes[d]);
    std::optional<std::vector<Member>> merged = merger.apply(members);
    if (!merged) continue;
    members = std::move(*merged);
    axes[d - 1] = merger.merged();
    axes.erase(axes.begin() + static_cast<ptrdiff_t>(d));
  }
}

}  // namespace

Group merge_axes(Group group) {
  if (!is_rectangular(group.first())) return group;
  merge_neighbours(group.axes, group.members);
  // Two symbolic ranges might both be negative, and so empty, and yet have a positive product.
  if (is_constant(group.row)) merge_neighbours(group.row, group.members);
  return group;
}

}  // namespace tw::te::automatic
