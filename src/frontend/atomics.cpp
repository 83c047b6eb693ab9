#include "frontend/atomics.h"

#include "frontend/boxes.h"
#include "frontend/buffers.h"
#include "frontend/scalars.h"

namespace tw::frontend {
namespace {

using Exprs = std::vector<Expr>;
using Form = Selection::Form;

std::string atomic_name(Op op) {
  return op == Op::Add ? "T.atomic_add" : op == Op::Max ? "T.atomic_max" : "T.atomic_min";
}

void check_atomic_target(Builder& builder, Op op, const Buffer& buffer) {
  if (buffer->scope != Scope::Global && buffer->scope != Scope::Shared) {
    builder.fail("{} updates global or shared memory, but '{}' is {}; the destination comes first", atomic_name(op),
                 buffer->name, kind_text(buffer));
  }
  if (bits(buffer->dtype) < (is_float(buffer->dtype) ? 16 : 32)) {
    builder.fail("{} needs floats of at least 16 bits or integers of at least 32, but '{}' is {}", atomic_name(op),
                 buffer->name, name_of(buffer->dtype));
  }
}

}  // namespace

std::optional<Value> atomic_value(Builder& builder, Op op, const Selection& destination, const Value& value,
                                  MemoryOrder order, bool want_previous) {
  check_atomic_target(builder, op, destination.buffer);
  const DType dtype = destination.buffer->dtype;
  if (destination.form == Form::Point) {
    const Var previous = want_previous ? make_var("previous", dtype) : Var();
    builder.emit(Atomic{op, element_place(builder, destination), read_as(builder, dtype, value), order, previous});
    return want_previous ? std::optional(pure_value(previous)) : std::nullopt;
  }
  if (want_previous) builder.fail("{}: return_prev needs a single element, not a region", atomic_name(op));
  const Box box = read_box(builder, destination);
  const Expr operand = builder.snapshot("operand", read_as(builder, dtype, value));
  for_each_point(builder, atomic_name(op) + " on a region", box.walked_extents(), false,
                 [&](const Exprs& offsets) { builder.emit(Atomic{op, box.at(offsets), operand, order, {}}); });
  return std::nullopt;
}

void atomic_region(Builder& builder, Op op, const Selection& destination, const Selection& source, MemoryOrder order) {
  check_atomic_target(builder, op, destination.buffer);
  const Transfer transfer = pair_up(builder, atomic_name(op), source, destination);
  const DType dtype = destination.buffer->dtype;
  const Expr outside = outside_value(builder, source.buffer);
  for_each_point(builder, atomic_name(op) + " on a region", transfer.counts, is_local(transfer.source),
                 [&](const Exprs& offsets) {
                   const Expr operand = cast(dtype, load(transfer.source.at(offsets), outside));
                   builder.emit(Atomic{op, transfer.destination.at(offsets), operand, order, {}});
                 });
}

void atomic_add_consecutive(Builder& builder, const Selection& destination, const Selection& source, int count) {
  check_atomic_target(builder, Op::Add, destination.buffer);
  if (destination.corner.empty() || source.corner.empty())
    builder.fail("T.atomic_addx{} needs arrays, not scalars", count);
  // All the additions name their corner alike, which lets them be seen as one vector.
  const auto settled = [&](Selection point) {
    for (Value& index : point.corner) {
      if (index.expr->reads_memory) index = builder.value(builder.snapshot("index", builder.read(index)));
    }
    return point;
  };
  const Selection from = settled(source);
  const Selection to = settled(destination);
  for (int offset = 0; offset < count; ++offset) {
    const Expr operand = load(element_place(builder, from, offset), outside_value(builder, source.buffer));
    builder.emit(Atomic{Op::Add,
                        element_place(builder, to, offset),
                        cast(destination.buffer->dtype, operand),
                        MemoryOrder::Relaxed,
                        {}});
  }
}

}  // namespace tw::frontend
