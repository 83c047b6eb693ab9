#include "targets/ascend/vector/instruction.h"

#include <algorithm>

#include "ir/intern.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/ascend/hardware.h"

namespace tw::ascend {
namespace {

constexpr int64_t kMaxRepeatStride = 255;

using LaneList = std::vector<Lanes>;

void drop_dimension(LaneList& operands, Box& box, size_t d) {
  box.erase(box.begin() + d);
  for (Lanes& operand : operands) operand.strides.erase(operand.strides.begin() + d);
}

/// Leaves as few dimensions as describe the same elements, but at least one.
void merge_dimensions(LaneList& operands, Box& box) {
  if (box.empty()) {
    box.push_back(Extent::of(1));
    for (Lanes& operand : operands) operand.strides = {1};
  }
  for (size_t d = box.size() - 1; d-- > 0;) {
    const Extent inner = box[d + 1];
    const auto continues = [&](const Lanes& operand) {
      return operand.strides[d] == operand.strides[d + 1] * inner.most;
    };
    if (box[d].most > 1) {
      if (!is_int(inner.count, inner.most) || !std::ranges::all_of(operands, continues)) continue;
      box[d + 1] = {box[d].count * inner.most, box[d].most * inner.most};
    }
    drop_dimension(operands, box, d);
  }
}

LaneList moved_along(LaneList operands, size_t d, const Expr& steps) {
  for (Lanes& operand : operands) operand = operand.advanced(steps * operand.strides[d]);
  return operands;
}

Block independent_steps(const Expr& count, const Span& span, const std::function<Block(const Expr&)>& step) {
  if (is_int(count, 0)) return {};
  if (is_int(count, 1)) return step(integer(0));
  const Var var = make_var("part");
  return {make_stmt(For{var, integer(0), count, step(var), LoopKind::Share}, span)};
}

/// Runs `rest` on the box without its first dimension, for each step along that.
Block peel(const LaneList& operands, const Box& box, const Span& span,
           const std::function<Block(const LaneList&, const Box&)>& rest) {
  return independent_steps(box[0].count, span, [&](const Expr& step) {
    LaneList moved = moved_along(operands, 0, step);
    Box inner = box;
    drop_dimension(moved, inner, 0);
    return rest(moved, inner);
  });
}

class Issuer {
 public:
  Issuer(const VectorInstruction& instruction, const Span& span) : instruction_(instruction), span_(span) {
    int widest = bits(instruction.destination.dtype());
    for (const Lanes& source : instruction.sources) widest = std::max(widest, bits(source.dtype()));
    lanes_ = kRepeatBytes * 8 / widest;
  }

  [[nodiscard]] Block run(const LaneList& operands, const Box& box) const {
    if (box.size() == 1) return along_row(operands, box[0]);
    if (box.size() == 2 && repeats_down_columns(operands, box)) return down_columns(operands, box);
    return peel(operands, box, span_, [&](const LaneList& rest, const Box& inner) { return run(rest, inner); });
  }

 private:
  [[nodiscard]] bool repeats_down_columns(const LaneList& operands, const Box& box) const {
    const auto fits = [](const Lanes& operand) {
      return operand.strides[0] <= kMaxRepeatStride * block_elements(operand.dtype());
    };
    return std::ranges::all_of(operands, fits) &&
           ceil_div(box[1].most, lanes_) * ceil_div(box[0].most, kMaxRepeats) <= box[0].most;
  }

  [[nodiscard]] Block along_row(LaneList operands, const Extent& row) const {
    if (std::ranges::all_of(operands, [](const Lanes& operand) { return operand.strides[0] == 1; })) {
      return {call(operands, {value(row.count)})};
    }
    // A block of equal values needs the repeat form, so the row is folded into whole repeats and a tail.
    for (Lanes& operand : operands) operand.strides = {operand.strides[0] * lanes_, operand.strides[0]};
    const Expr whole = row.count / lanes_;
    Block calls;
    if (row.most >= lanes_) calls = repeated(operands, integer(lanes_), {whole, row.most / lanes_}, true);
    const Expr tail = row.count % lanes_;
    append(calls, unless_zero(tail, repeated(moved_along(operands, 0, whole), tail, Extent::of(1), false)));
    return calls;
  }

  [[nodiscard]] Block down_columns(const LaneList& operands, const Box& box) const {
    const Extent& row = box[1];
    if (row.most <= lanes_) return repeated(operands, row.count, box[0], false);
    const bool even = as_int(row.count) && row.most % lanes_ == 0;
    return independent_steps(ceil_div(row.count, lanes_), span_, [&](const Expr& step) {
      const Expr mask = even ? integer(lanes_) : minimum(row.count - step * lanes_, lanes_);
      return repeated(moved_along(operands, 1, step * lanes_), mask, box[0], false);
    });
  }

  [[nodiscard]] Block unless_zero(const Expr& count, Block calls) const {
    if (const std::optional<int64_t> known = as_int(count)) return *known == 0 ? Block() : calls;
    return {when(lt(0, count), std::move(calls), span_)};
  }

  /// One repeat for each step along the first of the operands' two dimensions.
  [[nodiscard]] Block repeated(const LaneList& operands, const Expr& mask, const Extent& repeats,
                               bool may_be_none) const {
    if (repeats.most <= kMaxRepeats) {
      Block calls = {repeat_call(operands, mask, repeats.count)};
      return may_be_none ? unless_zero(repeats.count, calls) : calls;
    }
    return independent_steps(ceil_div(repeats.count, kMaxRepeats), span_, [&](const Expr& step) {
      const Expr first = step * kMaxRepeats;
      return Block{repeat_call(moved_along(operands, 0, first), mask, minimum(repeats.count - first, kMaxRepeats))};
    });
  }

  [[nodiscard]] Stmt repeat_call(const LaneList& operands, const Expr& mask, const Expr& repeats) const {
    std::vector<Expr> strides;
    strides.reserve(2 * operands.size());
    for (const Lanes& operand : operands) strides.push_back(integer(operand.strides[1]));
    for (const Lanes& operand : operands) {
      strides.push_back(integer(operand.strides[0] / block_elements(operand.dtype())));
    }
    if (operands.size() == 1)
      return call(operands, {value(mask), value(repeats), value(strides[0]), value(strides[1])});
    const char* name = operands.size() == 2 ? "UnaryRepeatParams" : "BinaryRepeatParams";
    return call(operands, {value(mask), value(repeats), structure(name, std::move(strides))});
  }

  [[nodiscard]] Stmt call(const LaneList& operands, const std::vector<PipeArgument>& extent) const {
    std::vector<PipeArgument> rest = instruction_.options;
    rest.insert(rest.end(), extent.begin(), extent.end());
    return vector_call(instruction_.function, operands, rest, span_, instruction_.accumulates);
  }

  const VectorInstruction& instruction_;
  const Span& span_;
  /// The elements of one repeat.
  int64_t lanes_ = 0;
};

}  // namespace

Lanes Lanes::of(const Region& region) {
  Lanes lanes{place(region.buffer, region.corner), {}, region};
  for (const Expr& stride : region.buffer->strides) lanes.strides.push_back(as_int(stride).value_or(0));
  return lanes;
}

Lanes Lanes::advanced(const Expr& elements) const {
  if (is_int(elements, 0)) return *this;
  std::vector<Expr> indices = indices_of(start);
  indices.back() = indices.back() + elements;
  return {place(start->buffer, std::move(indices)), strides, region};
}

Expr retyped(const Expr& element, DType type) {
  const Buffer& tile = element->buffer;
  if (type == tile->dtype) return element;
  const int64_t ratio = bits(tile->dtype) / bits(type);
  ensure(ratio > 0, "a tile cannot be seen as a wider type");
  std::vector<Expr> shape = tile->shape;
  std::vector<Expr> steps = tile->strides;
  std::vector<Expr> indices = indices_of(element);
  shape.back() = shape.back() * ratio;
  indices.back() = indices.back() * ratio;
  for (size_t d = 0; d + 1 < steps.size(); ++d) steps[d] = steps[d] * ratio;
  const bool restores = root(tile)->dtype == type && root(tile)->shape == shape && root(tile)->strides == steps;
  const Buffer view = restores ? root(tile) : make_strided_view(tile, tile->name, type, shape, steps);
  return place(view, std::move(indices), mask_of(element));
}

Lanes Lanes::as_type(DType type) const {
  Lanes result{retyped(start, type), strides, region};
  for (size_t d = 0; d + 1 < strides.size(); ++d) result.strides[d] *= bits(dtype()) / bits(type);
  return result;
}

Stmt vector_call(std::string function, const std::vector<Lanes>& tensors, const std::vector<PipeArgument>& rest,
                 const Span& span, bool accumulates) {
  std::vector<PipeArgument> arguments;
  std::vector<Region> reads;
  for (const Lanes& tensor : tensors) {
    if (!arguments.empty() || accumulates) reads.push_back(tensor.region);
    arguments.push_back(value(tensor.start));
  }
  arguments.insert(arguments.end(), rest.begin(), rest.end());
  return pipe_call(Pipe::Vector, std::move(function), std::move(arguments), std::move(reads), {tensors[0].region},
                   span);
}

Block issue(const VectorInstruction& instruction, const Box& box, const Span& span) {
  LaneList operands = {instruction.destination};
  operands.insert(operands.end(), instruction.sources.begin(), instruction.sources.end());
  Box merged = box;
  merge_dimensions(operands, merged);
  return Issuer(instruction, span).run(operands, merged);
}

Block for_each_run(std::vector<Lanes> operands, Box box, const Span& span,
                   const std::function<Stmt(const std::vector<Lanes>&, const Expr& count)>& make_call) {
  merge_dimensions(operands, box);
  if (box.size() == 1) {
    const int64_t longest = kMaxRepeats * kRepeatBytes / bytes(operands[0].dtype());
    if (box[0].most <= longest) return {make_call(operands, box[0].count)};
    return independent_steps(ceil_div(box[0].count, longest), span, [&](const Expr& step) {
      return Block{
          make_call(moved_along(operands, 0, step * longest), minimum(box[0].count - step * longest, longest))};
    });
  }
  return peel(operands, box, span,
              [&](const LaneList& rest, const Box& inner) { return for_each_run(rest, inner, span, make_call); });
}

}  // namespace tw::ascend
