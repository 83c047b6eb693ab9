// The part of `Values` that gives a CPU atomics on vectors.

#include "targets/llvm/values.h"
#include "targets/llvm/wide_access.h"

namespace tw::llvm {

Value Values::update_vector(const Atomic& atomic) {
  const Buffer& buffer = atomic.place->buffer;
  const Expr& offset = atomic.place->args[0];
  const Expr& mask = mask_of(atomic.place);
  const int lanes = atomic.value->lanes;
  const auto where_masked = [&](const Expr& expr) {
    return evaluate(expr->reads_memory ? select(mask, expr, integer(0, expr->dtype)) : expr);
  };
  const Value taken = evaluate(mask);
  const Value offsets = where_masked(offset);
  const Value operand = where_masked(atomic.value);
  const auto one_by_one = [&] {
    return out_.by_lanes(operand.type, [&](int lane) {
      const auto in_lane = [&](const Expr& expr, const Value& vector) {
        Var var = make_var("lane", expr->dtype);
        bind(var, out_.lane(vector, lane));
        return var;
      };
      const Expr index = in_lane(offset, offsets);
      const Expr element = place(buffer, {index}, is_true(mask) ? mask : in_lane(mask, taken));
      return update({atomic.op, element, in_lane(atomic.value, operand), atomic.order});
    });
  };

  const int piece_lanes = widest_swap_ / static_cast<int>(bytes(buffer->dtype));
  const bool is_whole_row = is_true(mask) && offset->op == Op::Ramp && is_int(offset->args[1], 1);
  const bool has_pieces = buffer->dtype != DType::Bool && piece_lanes > 1 && lanes % piece_lanes == 0;
  if (!is_whole_row || !has_pieces || atomic.previous || buffer->scope != Scope::Global) return one_by_one();
  const Value address = evaluate(place(buffer, {offset->args[0]}));
  const Value aligned = out_.compare("icmp eq", out_.binary("and", address, int64(widest_swap_ - 1)), int64(0));
  const auto join = [&](const Value& old, const Value& part) {
    return operations_.apply(atomic.op, buffer->dtype, {old, part});
  };
  const Value pointer = out_.convert("inttoptr", address, "ptr");
  out_.when(aligned, [&] { update_in_pieces(out_, pointer, operand, piece_lanes, widest_swap_, join); }, one_by_one);
  return constant_bits(operand.type, 0);
}

}  // namespace tw::llvm
