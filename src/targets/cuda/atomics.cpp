#include "targets/cuda/atomics.h"

#include <algorithm>
#include <array>

#include "targets/cuda/conversions.h"
#include "targets/cuda/expressions.h"
#include "targets/cuda/memory.h"
#include "targets/cuda/vectors.h"

namespace tw::cuda {
namespace {

/// The qualifiers that the instructions of one atomic share.
struct Access {
  MemoryOrder order;
  bool is_shared;

  [[nodiscard]] std::string_view order_name() const {
    constexpr std::array kNames = {"relaxed", "acquire", "release", "acq_rel", "seq_cst"};
    return kNames[static_cast<size_t>(order)];
  }
  [[nodiscard]] std::string qualifiers() const {
    return fmt::format("{}.{}", order == MemoryOrder::Sequential ? "acq_rel" : order_name(),
                       is_shared ? "cta.shared" : "gpu.global");
  }
  /// What must come before the instruction.
  [[nodiscard]] std::string_view fence() const {
    return order == MemoryOrder::Sequential ? "asm volatile(\"fence.sc.gpu;\" ::: \"memory\");\n" : "";
  }
  /// The `asm` operand for the pointer `at`.
  [[nodiscard]] std::string_view address() const {
    return is_shared ? R"("r"(u32(__cvta_generic_to_shared(at))))" : R"("l"(__cvta_generic_to_global(at)))";
  }
  [[nodiscard]] std::string suffix() const {
    return fmt::format("{}{}{}", is_shared ? "_shared" : "", order == MemoryOrder::Relaxed ? "" : "_",
                       order == MemoryOrder::Relaxed ? "" : order_name());
  }
  /// `red` cannot acquire.
  [[nodiscard]] bool can_reduce() const { return order == MemoryOrder::Relaxed || order == MemoryOrder::Release; }
};

Expr joined(Op op, const Expr& a, const Expr& b) { return Combiner{op}.join(a, b); }

/// The end of the instruction, such as "add.u32"; empty if there is none.
std::string native_operation(const Unit& unit, Op op, DType dtype) {
  if (is_float(dtype)) {
    if (op != Op::Add) return "";
    if (bits(dtype) >= 32) return fmt::format("add.{}", tag(dtype));
    const bool exists = dtype == DType::F16 || (dtype == DType::BF16 && unit.has(90));
    return exists ? fmt::format("add.noftz.{}", tag(dtype)) : "";
  }
  if (bits(dtype) < 32) return "";
  switch (op) {
    case Op::Add:
      return fmt::format("add.u{}", bits(dtype));
    case Op::BitAnd:
      return fmt::format("and.b{}", bits(dtype));
    case Op::BitOr:
      return fmt::format("or.b{}", bits(dtype));
    case Op::BitXor:
      return fmt::format("xor.b{}", bits(dtype));
    default:
      return fmt::format("{}.{}", info(op).name, tag(dtype));
  }
}

Helper native_helper(const Access& access, std::string_view operation, DType dtype, bool reduces) {
  const std::string type(c_type(dtype));
  const std::string parameters = fmt::format("void* at, {} value", type);
  const std::string inputs = fmt::format(R"({}, "{}"(value) : "memory")", access.address(), constraint(dtype));
  if (reduces) {
    return {"void", parameters,
            fmt::format(R"(asm volatile("red.{}.{} [%0], %1;" :: {});)", access.qualifiers(), operation, inputs)};
  }
  return {type, parameters,
          fmt::format("{} old;\n{}asm volatile(\"atom.{}.{} %0, [%1], %2;\" : \"={}\"(old) : {});\nreturn old;", type,
                      access.fence(), access.qualifiers(), operation, constraint(dtype), inputs)};
}

/// Swaps the aligned word that holds the element.
Helper swapping_helper(Writer& writer, const Access& access, Op op, DType dtype) {
  const int width = bits(dtype);
  const DType word = width == 64 ? DType::U64 : DType::U32;
  const Var old = make_var("element", dtype);
  const Var value = make_var("operand", dtype);
  const std::string next = bits_of(dtype, print(writer, joined(op, old, value))).as(Binding::Unary);
  std::string locate = fmt::format("{0}* at = ({0}*)base + index;", c_type(word));
  if (width < 32) {
    locate = fmt::format(R"(u8* byte = (u8*)base + (index * {0} >> 3);
const int offset = u64(byte) & 3, shift = 8 * offset + (index * {0} & 7);
u32* at = (u32*)(byte - offset);)",
                         width);
  }
  const std::string body = fmt::format(
      R"({locate}
{word} seen = *(volatile {word}*)at;
{fence}while (true) {{
  const {word} expected = seen;
  const {type} {old} = {extract};
  const {word} desired = {insert};{shortcut}
  asm volatile("atom.{qualifiers}.cas.b{bits} %0, [%1], %2, %3;"
               : "={c}"(seen) : {address}, "{c}"(expected), "{c}"(desired) : "memory");
  if (seen == expected) return {old};
}})",
      fmt::arg("locate", locate), fmt::arg("word", c_type(word)), fmt::arg("fence", access.fence()),
      fmt::arg("type", c_type(dtype)), fmt::arg("old", writer.names.of(old)),
      fmt::arg("extract", value_of(dtype, width < 32 ? infix({"expected"}, ">>", {"shift"}) : Code{"expected"}).text),
      fmt::arg("insert", width < 32
                             ? fmt::format("(expected & ~({:#x}u << shift)) | ({} << shift)", (1 << width) - 1, next)
                             : next),
      fmt::arg("shortcut", access.order == MemoryOrder::Relaxed
                               ? fmt::format("\n  if (desired == expected) return {};", writer.names.of(old))
                               : ""),
      fmt::arg("qualifiers", access.qualifiers()), fmt::arg("bits", bits(word)), fmt::arg("c", constraint(word)),
      fmt::arg("address", access.address()));
  return {std::string(c_type(dtype)),
          fmt::format("void* base, i64 index, {} {}", c_type(dtype), writer.names.of(value)), body};
}

/// A call that performs a scalar atomic, and gives the old value if that is `wanted`.
Code atomic_call(Writer& writer, const Atomic& atomic, const Expr& at, const Expr& value, bool wanted) {
  const DType dtype = value->dtype;
  const Access access = {atomic.order, at->buffer->scope == Scope::Shared};
  const std::string name = fmt::format("{}_{}{}", info(atomic.op).name, tag(dtype), access.suffix());
  const std::string operation = native_operation(writer.unit, atomic.op, dtype);
  if (operation.empty()) {
    const auto define = [&] { return swapping_helper(writer, access, atomic.op, dtype); };
    return call(writer.unit.helper("atomic_" + name, define), {pointer_to(writer, place(at->buffer, {integer(0)})),
                                                               print(writer, at->args[0]), print(writer, value)});
  }
  const bool reduces = !wanted && access.can_reduce();
  const auto define = [&] { return native_helper(access, operation, dtype, reduces); };
  return call(writer.unit.helper((reduces ? "reduce_" : "atomic_") + name, define),
              {pointer_to(writer, at), print(writer, value)});
}

/// `previous` is null, or the place that takes the old value.
void write_scalar(Writer& writer, const Atomic& atomic, const Expr& at, const Expr& value, const Expr& previous) {
  writer.guarded(mask_of(at), [&] {
    if (at->buffer->scope == Scope::Local) {
      const Expr element = place(at->buffer, indices_of(at));
      if (previous) write_store(writer, previous, load(element));
      write_store(writer, element, joined(atomic.op, load(element), value));
    } else if (previous) {
      write_element(writer, previous, atomic_call(writer, atomic, at, value, true));
    } else {
      writer.statement(atomic_call(writer, atomic, at, value, false));
    }
  });
}

/// How many lanes one `red` can take; 1 if it takes no vector of this kind.
int lanes_at_once(const Unit& unit, const Atomic& atomic, const Access& access) {
  const DType dtype = atomic.value->dtype;
  if (atomic.op != Op::Add || atomic.previous || !access.can_reduce() || !is_contiguous(atomic.place) ||
      atomic.place->buffer->scope == Scope::Local || !(is_half(dtype) || is_f32(dtype)) ||
      native_operation(unit, Op::Add, dtype).empty()) {
    return 1;
  }
  return std::min(atomic.value->lanes, (unit.has(90) && !access.is_shared ? 128 : 32) / bits(dtype));
}

std::string vector_helper(Unit& unit, const Access& access, DType dtype, int lanes) {
  return unit.helper(fmt::format("reduce_add_{}x{}{}", tag(dtype), lanes, access.suffix()), [&] {
    const int words = lanes * bits(dtype) / 32;
    std::string parameters = "void* at";
    std::string slots;
    std::string inputs(access.address());
    for (int i = 0; i < words; ++i) {
      parameters += fmt::format(", u32 w{}", i);
      slots += fmt::format("{}%{}", i == 0 ? "" : ", ", i + 1);
      inputs += fmt::format(R"(, "r"(w{}))", i);
    }
    const std::string shape = words > 1 ? fmt::format(".v{}", words) : "";
    const std::string type = is_half(dtype) ? fmt::format(".noftz{}.{}x2", shape, tag(dtype)) : shape + ".f32";
    return Helper{"void", parameters,
                  fmt::format("asm volatile(\"red.{}.add{} [%0], {};\"\n             :: {} : \"memory\");",
                              access.qualifiers(), type, words > 1 ? "{" + slots + "}" : slots, inputs)};
  });
}

}  // namespace

void write_atomic(Writer& writer, const Atomic& atomic) {
  const Access access = {atomic.order, atomic.place->buffer->scope == Scope::Shared};
  const int lanes = atomic.value->lanes;
  if (const int count = lanes_at_once(writer.unit, atomic, access); count > 1) {
    writer.guarded(mask_of(atomic.place), [&] {
      const Expr value = staged(writer, atomic.value);
      for (int first = 0; first < lanes; first += count) {
        std::vector<Code> args = words_of(writer, value, first, count);
        args.insert(args.begin(), pointer_to(writer, lane_of(atomic.place, first)));
        writer.statement(call(vector_helper(writer.unit, access, value->dtype, count), args));
      }
    });
    return;
  }
  // The temporary starts as zero, which is what a masked-off lane must give.
  const Expr previous = atomic.previous ? declare_temporary(writer, "previous", atomic.value->dtype, lanes) : Expr();
  const Expr value = is_true(mask_of(atomic.place)) ? staged(writer, atomic.value) : atomic.value;
  for (int lane = 0; lane < lanes; ++lane) {
    write_scalar(writer, atomic, lane_of(atomic.place, lane), lane_of(value, lane),
                 previous ? lane_of(previous, lane) : Expr());
  }
  if (previous) write_let(writer, atomic.previous, load(previous));
}

}  // namespace tw::cuda
