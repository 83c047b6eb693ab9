#include "transform/flatten.h"

#include <algorithm>
#include <map>

#include "analysis/sum.h"
#include "ir/walk.h"

namespace tw {
namespace {

DType offset_type(const Buffer& buffer, const Facts& facts) {
  Wide last = 0;
  for (size_t d = 0; d < buffer->shape.size() && last <= INT32_MAX; ++d) {
    const Interval stride = facts.range(buffer->strides[d]);
    const Wide steps = std::max<Wide>(Wide{facts.range(buffer->shape[d]).high} - 1, 0);
    last += steps * std::max(wide::abs(stride.low), wide::abs(stride.high));
  }
  return last < INT32_MAX ? DType::I32 : DType::I64;
}

Expr offset_in(DType dtype, const Buffer& buffer, const std::vector<Expr>& indices, const Facts& facts) {
  Expr base = integer(0, dtype);
  Expr lane_stride = base;
  Expr irregular = base;
  int lanes = 1;
  for (size_t d = 0; d < indices.size(); ++d) {
    const Expr& index = indices[d];
    const auto scaled = [&](const Expr& part) { return cast(dtype, part) * cast(dtype, buffer->strides[d]); };
    lanes = std::max(lanes, index->lanes);
    if (index->lanes == 1) {
      base = base + scaled(index);
    } else if (index->op == Op::Ramp || index->op == Op::Broadcast) {
      base = base + scaled(index->args[0]);
      if (index->op == Op::Ramp) lane_stride = lane_stride + scaled(index->args[1]);
    } else {
      irregular = irregular + scaled(index);
    }
  }
  return facts.simplify(ramp(base, lane_stride, lanes) + irregular);
}

class Flattener {
 public:
  explicit Flattener(Facts at_entry) : at_entry_(std::move(at_entry)) {}

  Block run(const Block& block, Facts facts) {
    Block result;
    for (const Stmt& stmt : block) {
      const Stmt flat = map_exprs(stmt, [&](const Expr& expr) { return flatten_places(expr, facts); });
      result.push_back(map_blocks(flat, [&](const Block& body) { return run(body, facts.inside(flat, body)); }));
      facts.step_over(flat);
    }
    return result;
  }

 private:
  struct Flat {
    Buffer view;
    DType offset_type = DType::I32;
  };

  Expr flatten_places(const Expr& expr, const Facts& facts) {
    return rewrite(expr, [&](const Expr& part) {
      if (part->op != Op::Place) return part;
      const Flat& flat = flat_of(part->buffer);
      return place(flat.view, {offset_in(flat.offset_type, part->buffer, indices_of(part), facts)}, mask_of(part));
    });
  }

  const Flat& flat_of(const Buffer& buffer) {
    Flat& flat = flats_[buffer];
    if (flat.view) return flat;
    flat = {buffer, offset_type(buffer, at_entry_)};
    if (buffer->shape.size() == 1 && is_int(buffer->strides[0], 1)) return flat;
    std::vector<Expr> last;
    for (const Expr& extent : buffer->shape) last.push_back(cast(flat.offset_type, extent) - 1);
    const Expr size = offset_in(flat.offset_type, buffer, last, Facts()) + 1;
    flat.view = make_view(buffer, buffer->name, buffer->dtype, {Facts().simplify(maximum(size, 0))});
    return flat;
  }

  Facts at_entry_;
  std::map<Buffer, Flat, ByCreation> flats_;
};

}  // namespace

Expr flat_offset(const Buffer& buffer, const std::vector<Expr>& indices, const Facts& facts) {
  return offset_in(offset_type(buffer, facts), buffer, indices, facts);
}

Kernel flatten(const Function& function, const Kernel& kernel) {
  const Facts facts(function, kernel);
  Kernel result = kernel;
  result.body = Flattener(facts).run(kernel.body, facts);
  return result;
}

}  // namespace tw
