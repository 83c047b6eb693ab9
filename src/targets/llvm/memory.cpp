// The part of `Values` that loads, stores and updates.

#include <algorithm>
#include <cstdlib>

#include "support/error.h"
#include "targets/llvm/values.h"
#include "targets/llvm/wide_access.h"

namespace tw::llvm {
namespace {

const Expr& offset_of(const Expr& place) { return place->args[0]; }
DType dtype_of(const Expr& place) { return place->buffer->dtype; }
bool is_packed(const Expr& place) { return bits(dtype_of(place)) == 4; }
bool is_global(const Expr& place) { return place->buffer->scope == Scope::Global; }

bool is_contiguous(const Expr& place) {
  return offset_of(place)->op == Op::Ramp && is_int(offset_of(place)->args[1], 1) && !is_packed(place);
}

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

Value Values::address(const Expr& place, bool contiguous) {
  const auto found = buffers_.find(root(place->buffer));
  if (found == buffers_.end()) internal_error("unbound buffer " + place->buffer->name);
  const Value base = variable(found->second, {"ptr"});
  const std::string element = memory_type(dtype_of(place)).element;
  const auto widened = [&](const Expr& offset) { return value_of(cast(DType::I64, offset)); };

  const Expr& offset = contiguous ? offset_of(place)->args[0] : offset_of(place);
  if (is_packed(place)) return out_.offset(element, base, widened(binary(Op::Shr, offset, 1)));
  // Keeping a constant term apart lets neighbouring accesses share an address. Tiles are far too small for that to
  // wrap.
  constexpr int64_t kSmall = int64_t{1} << 30;
  if (!is_global(place) && offset->op == Op::Add && tile_bytes(root(place->buffer)) < kSmall) {
    if (const auto term = as_int(offset->args[1]); term && *term > -kSmall && *term < kSmall) {
      return out_.offset(element, out_.offset(element, base, widened(offset->args[0])), int64(*term));
    }
  }
  return out_.offset(element, base, widened(offset));
}

Value Values::nibble_shift(const Expr& place, int lanes) {
  return out_.splat(value_of(binary(Op::BitAnd, cast(DType::U8, offset_of(place)), 1) * 4), lanes);
}

std::optional<Value> Values::mask_for(const Expr& place, int lanes) {
  std::optional<Value> mask;
  const Expr& own = mask_of(place)->op == Op::Broadcast ? mask_of(place)->args[0] : mask_of(place);
  if (!is_true(own)) mask = value_of(own);
  if (!guard_) return mask;
  const Value guard = lanes == 1 ? out_.any(*guard_) : *guard_;
  return mask ? out_.select(*mask, guard, constant_bits(guard.type, 0)) : guard;
}

Value Values::masked(const Expr& place, int lanes, const std::function<Value(const std::optional<Value>&)>& access,
                     const std::function<Value()>& otherwise) {
  const Value always = constant_bits({"i1"}, 1);
  const std::optional<Value> mask = mask_for(place, lanes);
  if (!mask) return access(mask);
  if (mask->type.lanes == 1) {
    return out_.choose(
        *mask, [&] { return under(always, [&] { return access(std::nullopt); }); },
        [&] { return under(always, otherwise); });
  }
  const Value accessed = under(*mask, [&] { return access(mask); });
  return out_.select(*mask, accessed, under(operations_.apply(Op::Not, DType::Bool, {*mask}), otherwise));
}

Value Values::load(const Expr& load) {
  const Expr& place = load->args[0];
  return masked(
      place, load->lanes, [&](const std::optional<Value>& mask) { return read(place, load->lanes, mask); },
      [&] { return out_.splat(value_of(load->args[1]), load->lanes); });
}

Value Values::read(const Expr& place, int lanes, const std::optional<Value>& mask) {
  const Type type = memory_type(dtype_of(place), lanes);
  const int64_t alignment = bytes(dtype_of(place));
  const Value nothing = constant_bits(type, 0);
  Value value;
  if (lanes == 1 && polling_ && is_global(place)) {
    value = out_.define(type, "load atomic {}, {} acquire, align {}", type.text(), address(place, false), alignment);
  } else if (!mask && (lanes == 1 || is_contiguous(place))) {
    value = out_.load(type, address(place, lanes > 1), alignment);
  } else if (is_contiguous(place)) {
    value = out_.call(type, fmt::format("llvm.masked.load.{}.p0", type.suffix()),
                      {address(place, true), int32(alignment), *mask, nothing});
  } else if (const std::optional<Value> picked = read_every_other(place)) {
    value = *picked;
  } else if (is_interleaved(offset_of(place)) && !is_packed(place)) {
    const Groups groups = groups_of(place);
    value = read_interleaved(out_, type, address(groups.start, false), groups, mask);
  } else {
    const Value pointers = out_.splat(address(place, false), lanes);
    value = out_.call(type, fmt::format("llvm.masked.gather.{}.{}", type.suffix(), pointers.type.suffix()),
                      {pointers, int32(alignment), mask.value_or(constant_bits(type.with("i1"), 1)), nothing});
  }
  if (dtype_of(place) == DType::Bool) return operations_.cast(DType::Bool, DType::U8, value);
  if (!is_packed(place)) return value;
  return out_.binary("and", out_.binary("lshr", value, nibble_shift(place, lanes)), constant_bits(type, 15));
}

/// A load of stride 2 at a known position in a local is a shuffle of two whole vectors, which can stay in registers.
std::optional<Value> Values::read_every_other(const Expr& place) {
  const Expr& offset = offset_of(place);
  if (place->buffer->scope != Scope::Local || is_packed(place) || offset->op != Op::Ramp) return std::nullopt;
  const int64_t first = as_int(offset->args[0]).value_or(-1);
  const int64_t pair = first - first % 2;
  const int lanes = offset->lanes;
  const DType dtype = dtype_of(place);
  if (!is_int(offset->args[1], 2) || first < 0 || bytes(dtype, pair + 2 * lanes) > tile_bytes(place->buffer)) {
    return std::nullopt;
  }
  const Type type = memory_type(dtype, lanes);
  const auto half = [&](int64_t start) {
    return out_.load(type, address(tw::place(place->buffer, {integer(start)}), false), bytes(dtype));
  };
  const Value low = half(pair);
  const Value high = half(pair + lanes);
  std::string picks;
  for (int i = 0; i < lanes; ++i) picks += fmt::format("{}i32 {}", i > 0 ? ", " : "", 2 * i + first % 2);
  return out_.define(type, "shufflevector {}, {}, <{} x i32> <{}>", low, high, lanes, picks);
}

void Values::store(const Store& store) {
  const Value nothing = constant_bits({"i1", store.value->lanes}, 0);
  const auto access = [&](const std::optional<Value>& mask) {
    write(store.place, value_of(store.value), mask);
    return Value(nothing);
  };
  under(constant_bits({"i1"}, 1),
        [&] { return masked(store.place, store.value->lanes, access, [&] { return Value(nothing); }); });
}

void Values::write(const Expr& place, const Value& value, const std::optional<Value>& mask) {
  const int lanes = value.type.lanes;
  if (is_packed(place)) {
    ensure(lanes == 1, "4-bit elements are stored one at a time");
    modify(place, MemoryOrder::Relaxed, [&](const Value&) { return value; });
    return;
  }
  const Value stored = out_.convert("zext", value, memory_type(dtype_of(place)).element);
  const int64_t alignment = bytes(dtype_of(place));
  if (!mask && (lanes == 1 || is_contiguous(place))) {
    out_.store(stored, address(place, lanes > 1), alignment);
  } else if (is_contiguous(place)) {
    out_.call({"void"}, fmt::format("llvm.masked.store.{}.p0", stored.type.suffix()),
              {stored, address(place, true), int32(alignment), *mask});
  } else {
    const Value pointers = out_.splat(address(place, false), lanes);
    out_.call({"void"}, fmt::format("llvm.masked.scatter.{}.{}", stored.type.suffix(), pointers.type.suffix()),
              {stored, pointers, int32(alignment), mask.value_or(constant_bits(stored.type.with("i1"), 1))});
  }
}

Value Values::update(const Atomic& atomic) {
  if (atomic.value->lanes > 1) return update_vector(atomic);
  const DType dtype = dtype_of(atomic.place);
  const auto access = [&](const std::optional<Value>&) {
    const Value operand = value_of(atomic.value);
    if (is_global(atomic.place) && is_integer(dtype) && !is_packed(atomic.place)) {
      return out_.define(operand.type, "atomicrmw {} {}, {} {}", integer_atomic(atomic.op, is_signed_integer(dtype)),
                         address(atomic.place, false), operand, name_of(atomic.order));
    }
    return modify(atomic.place, atomic.order,
                  [&](const Value& old) { return operations_.apply(atomic.op, dtype, {old, operand}); });
  };
  return under(constant_bits({"i1"}, 1),
               [&] { return masked(atomic.place, 1, access, [&] { return constant_bits(register_type(dtype), 0); }); });
}

Value Values::modify(const Expr& place, MemoryOrder order, const std::function<Value(const Value&)>& change) {
  const DType dtype = dtype_of(place);
  const int64_t size = bytes(dtype);
  const Type word{fmt::format("i{}", 8 * size)};
  const Value pointer = address(place, false);
  const Value shift = is_packed(place) ? nibble_shift(place, 1) : Value{};
  Value old;
  const auto changed = [&](const Value& seen) {
    if (is_packed(place)) {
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

  if (!is_global(place)) {
    Value seen = out_.load(word, pointer, size);
    // The other half of the byte may not have been written yet, and must not spoil this one.
    if (is_packed(place)) seen = out_.define(word, "freeze {}", seen);
    out_.store(changed(seen), pointer, size);
    return old;
  }
  const Label attempt = out_.label();
  const Label done = out_.label();
  out_.jump(attempt);
  out_.start(attempt);
  const Value seen = out_.define(word, "load atomic {}, {} monotonic, align {}", word.text(), pointer, size);
  const Value outcome = out_.define({fmt::format("{{ {}, i1 }}", word.element)}, "cmpxchg weak {}, {}, {} {} monotonic",
                                    pointer, seen, changed(seen), name_of(order));
  out_.branch(out_.define({"i1"}, "extractvalue {}, 1", outcome), done, attempt);
  out_.start(done);
  return old;
}

}  // namespace tw::llvm
