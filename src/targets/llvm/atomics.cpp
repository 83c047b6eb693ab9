// The part of `Values` that updates memory in place.

#include "support/error.h"
#include "targets/llvm/values.h"

namespace tw::llvm {
namespace {

const char* name_of(MemoryOrder order) {
  constexpr const char* kNames[] = {"monotonic", "acquire", "release", "acq_rel", "seq_cst"};
  return kNames[static_cast<int>(order)];
}

const char* integer_atomic(Op op, bool is_signed) {
  switch (op) {  // clang-format off
    case Op::Add: return "add";
    case Op::Min: return is_signed ? "min" : "umin";
    case Op::Max: return is_signed ? "max" : "umax";
    case Op::BitAnd: return "and";
    case Op::BitOr: return "or";
    case Op::BitXor: return "xor";
    default: internal_error("not an atomic operation");
  }  // clang-format on
}

}  // namespace

/// Some releases of the NVPTX back end ignore an atomic's ordering, so on a GPU fences give it.
std::string Values::ordering(MemoryOrder order) const {
  return gpu_ != nullptr ? fmt::format("{}monotonic", gpu_->device_scope()) : name_of(order);
}

Value Values::update(const Atomic& atomic) {
  if (gpu_ == nullptr && atomic.value->lanes > 1) return update_vector(atomic);
  const Type type = register_type(atomic.place->buffer->dtype, atomic.value->lanes);
  const bool has_fences = gpu_ != nullptr && atomic.order != MemoryOrder::Relaxed;
  const auto access = [&](const std::optional<Value>& mask) {
    const Value operand = value_of(atomic.value);
    if (has_fences && atomic.order != MemoryOrder::Acquire) gpu_->fence(out_);
    Value old = each_lane(atomic.place, type, mask, [&](const Element& element, int lane) {
      return update_at(atomic, element, out_.lane(operand, lane));
    });
    if (has_fences && atomic.order != MemoryOrder::Release) gpu_->fence(out_);
    return old;
  };
  return under(constant_bits({"i1"}, 1),
               [&] { return masked(atomic.place, type.lanes, access, [&] { return constant_bits(type, 0); }); });
}

Value Values::update_at(const Atomic& atomic, const Element& element, const Value& operand) {
  const DType dtype = atomic.place->buffer->dtype;
  const bool adds_floats = gpu_ != nullptr && atomic.op == Op::Add && is_float(dtype) && bits(dtype) >= 32;
  if (is_contended(atomic.place) && (adds_floats || (is_integer(dtype) && bits(dtype) >= 8))) {
    const char* operation = adds_floats ? "fadd" : integer_atomic(atomic.op, is_signed_integer(dtype));
    return out_.define(operand.type, "atomicrmw {} {}, {} {}", operation, element.pointer, operand,
                       ordering(atomic.order));
  }
  return modify(atomic.place, element, atomic.order,
                [&](const Value& old) { return operations_.apply(atomic.op, dtype, {old, operand}); });
}

Value Values::modify(const Expr& place, const Element& element, MemoryOrder order,
                     const std::function<Value(const Value&)>& change) {
  const DType dtype = place->buffer->dtype;
  const int64_t size = bytes(dtype);
  const Type word{fmt::format("i{}", 8 * size)};
  const bool is_packed = bits(dtype) == 4;
  const Value& pointer = element.pointer;
  const Value& shift = element.shift;
  Value old;
  const auto changed = [&](const Value& seen) {
    if (is_packed) {
      old = out_.binary("and", out_.binary("lshr", seen, shift), constant_bits(word, 15));
      const Value neighbour = out_.binary("and", seen, out_.binary("lshr", constant_bits(word, 0xf0), shift));
      return out_.binary("or", neighbour, out_.binary("shl", change(old), shift));
    }
    if (dtype == DType::Bool) {
      old = operations_.cast(dtype, DType::U8, seen);
      return operations_.cast(DType::U8, dtype, change(old));
    }
    old = out_.convert("bitcast", seen, register_type(dtype).element);
    return out_.convert("bitcast", change(old), word.element);
  };

  if (!is_contended(place)) {
    Value seen = out_.load(word, pointer, size);
    // The other half of the byte may not have been written yet, and must not spoil this one.
    if (is_packed) seen = out_.define(word, "freeze {}", seen);
    out_.store(changed(seen), pointer, size);
    return old;
  }
  const Label attempt = out_.label();
  const Label done = out_.label();
  out_.jump(attempt);
  out_.start(attempt);
  const Value seen =
      out_.define(word, "load atomic {}, {} {}, align {}", word.text(), pointer, ordering(MemoryOrder::Relaxed), size);
  const Value outcome = out_.define({fmt::format("{{ {}, i1 }}", word.element)}, "cmpxchg weak {}, {}, {} {} monotonic",
                                    pointer, seen, changed(seen), ordering(order));
  out_.branch(out_.define({"i1"}, "extractvalue {}, 1", outcome), done, attempt);
  out_.start(done);
  return old;
}

}  // namespace tw::llvm
