#include "targets/cuda/operations.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/scalar.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/cuda/conversions.h"

namespace tw::cuda {
namespace {

Code plain(Op op, const std::vector<Code>& args) {
  return args.size() == 1 ? prefix(info(op).symbol, args[0]) : infix(args[0], info(op).symbol, args[1]);
}

/// The hardware's approximation, or nothing.
std::optional<Code> approximated(Unit& unit, Op op, const std::vector<Code>& args) {
  const auto special = [&](std::string_view name, const Code& x) {
    return unit.pure_ptx(fmt::format("fast_{}", name), fmt::format("{}.approx.ftz.f32 %0, %1", name), DType::F32,
                         DType::F32, {x});
  };
  switch (op) {
    case Op::Div:
      return call("__fdividef", args);
    case Op::Exp2:
      return special("ex2", args[0]);
    case Op::Exp:
      return special("ex2", infix(args[0], "*", {"1.442695041f"}));
    case Op::Log2:
      return special("lg2", args[0]);
    case Op::Sqrt:
    case Op::Rsqrt:
      return special(info(op).name, args[0]);
    case Op::Exp10:
    case Op::Log:
    case Op::Log10:
    case Op::Sin:
    case Op::Cos:
    case Op::Tan:
      return call(fmt::format("__{}f", info(op).name), args);
    default:
      return std::nullopt;
  }
}

Code on_floats(Unit& unit, Op op, DType dtype, const std::vector<Code>& args) {
  if (unit.fast_math() && is_f32(dtype)) {
    if (std::optional<Code> fast = approximated(unit, op, args)) return *fast;
  }
  const OpInfo& about = info(op);
  if (!about.symbol.empty()) return plain(op, args);
  if (about.gives_bool) return call("bool", {call(about.name, args)});
  std::string function(about.math_function.empty() ? about.name : about.math_function);
  if (op == Op::Min || op == Op::Max || op == Op::Abs) function = "f" + function;
  return call(is_f32(dtype) ? function + "f" : function, args);
}

/// Prints one operation on integers. C++ promotes the narrow ones to `int`, so their results are wrapped afterwards.
class IntegerOperation {
 public:
  IntegerOperation(Unit& unit, const Facts& facts, const Expr& expr, const std::vector<Code>& args)
      : unit_(unit), facts_(facts), expr_(expr), args_(args), dtype_(expr->args[0]->dtype), width_(bits(dtype_)) {}

  Code print() {
    switch (expr_->op) {
      case Op::Add:
      case Op::Sub:
      case Op::Mul:
        return may_overflow() ? wrapping(expr_->op, args_) : wrapped(plain(expr_->op, args_));
      case Op::Neg:
        return may_overflow() ? wrapping(Op::Sub, {zero(), args_[0]}) : wrapped(plain(Op::Neg, args_));
      case Op::Abs:
        return magnitude();
      case Op::FloorDiv:
      case Op::FloorMod:
      case Op::TruncDiv:
      case Op::TruncMod:
        return divide();
      case Op::Shl:
      case Op::Shr:
        return shift();
      case Op::Min:
      case Op::Max:
        return wrapped(call(info(expr_->op).name, args_));
      case Op::Popcount:
        return value_of(dtype_, call(width_ == 64 ? "__popcll" : "__popc", {bits_of(dtype_, args_[0])}));
      case Op::CountLeadingZeros: {
        const Code count = call(width_ == 64 ? "__clzll" : "__clz", {bits_of(dtype_, args_[0])});
        return value_of(dtype_, width_ < 32 ? infix(count, "-", number(32 - width_)) : count);
      }
      default:
        return wrapped(plain(expr_->op, args_));
    }
  }

 private:
  [[nodiscard]] bool is_signed() const { return is_signed_integer(dtype_); }
  [[nodiscard]] std::string_view unsigned_type() const { return width_ == 64 ? "u64" : "u32"; }
  [[nodiscard]] Code zero() const { return literal({dtype_, 0}); }
  [[nodiscard]] Code wrapped(const Code& value) const { return width_ < 32 ? value_of(dtype_, value) : value; }

  /// For U64, a negative low bound means that nothing is known.
  [[nodiscard]] Interval range(size_t operand) const { return facts_.range(expr_->args[operand]); }

  /// Whether C++ would compute in a signed type, and might exceed it.
  [[nodiscard]] bool may_overflow() const {
    if (width_ < 32) return dtype_ == DType::U16 && expr_->op == Op::Mul;
    if (!is_signed()) return false;
    const Interval a = range(0);
    if (expr_->op == Op::Neg) return a.low == lowest(dtype_).as_int();
    const Interval b = range(1);
    for (const int64_t x : {a.low, a.high}) {
      for (const int64_t y : {b.low, b.high}) {
        int64_t result = 0;
        bool overflows = false;
        switch (expr_->op) {
          case Op::Add:
            overflows = __builtin_add_overflow(x, y, &result);
            break;
          case Op::Sub:
            overflows = __builtin_sub_overflow(x, y, &result);
            break;
          default:
            overflows = __builtin_mul_overflow(x, y, &result);
        }
        if (overflows || (width_ == 32 && !std::in_range<int32_t>(result))) return true;
      }
    }
    return false;
  }

  Code wrapping(Op op, const std::vector<Code>& args) {
    const auto define = [&] {
      return Helper{"T", "T a, T b", fmt::format("return T(u64(a) {} u64(b));  // Wraps.", info(op).symbol), "class T"};
    };
    return call(unit_.helper(info(op).name, define), args);
  }

  /// Calls a helper of this operation and type, whose operands are `a` and `b`.
  Code through_helper(const std::function<std::string()>& body) {
    const auto define = [&] {
      const std::string type(c_type(dtype_));
      return Helper{type, args_.size() == 1 ? type + " a" : fmt::format("{0} a, {0} b", type), body()};
    };
    return call(unit_.helper(fmt::format("{}_{}", info(expr_->op).name, tag(dtype_)), define), args_);
  }

  [[nodiscard]] Code negated_a() const { return value_of(dtype_, infix({"0"}, "-", call(unsigned_type(), {{"a"}}))); }

  Code magnitude() {
    if (!is_signed()) return args_[0];
    return through_helper([&] { return fmt::format("return a < 0 ? {} : a;", negated_a().text); });
  }

  Code divide() {
    const Op op = expr_->op;
    const bool quotient = op == Op::FloorDiv || op == Op::TruncDiv;
    const bool floors = op == Op::FloorDiv || op == Op::FloorMod;
    const std::string_view symbol = quotient ? "/" : "%";
    const int64_t divisor = as_int(expr_->args[1]).value_or(0);
    if (is_power_of_two(divisor) && (floors || !is_signed() || range(0).low >= 0)) {
      const int shift = std::countr_zero(static_cast<uint64_t>(divisor));
      return wrapped(quotient ? infix(args_[0], ">>", number(shift))
                              : infix(args_[0], "&", literal(Scalar::of_int(dtype_, divisor - 1))));
    }
    const Interval a = range(0);
    const Interval b = range(1);
    if (a.low >= 0 && b.low >= 0) {
      // Unsigned division is the cheapest, the more so in 32 bits.
      const std::string_view type = std::in_range<uint32_t>(std::max(a.high, b.high)) ? "u32" : "u64";
      Code right = call(type, {args_[1]});
      if (b.low == 0) right = call("max", {right, call(type, {{"1"}})});
      return value_of(dtype_, infix(call(type, {args_[0]}), symbol, right));
    }
    return through_helper([&] {
      if (!is_signed()) return fmt::format("return b == 0 ? 0 : a {} b;", symbol);
      const std::string guards =
          fmt::format("if (b == 0) return 0;\nif (b == -1) return {};\n", quotient ? negated_a().text : "0");
      if (!floors) return fmt::format("{}return a {} b;", guards, symbol);
      return fmt::format("{}const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);\nreturn {};", guards,
                         quotient ? "a / b - rounded_up" : "rounded_up ? a % b + b : a % b");
    });
  }

  Code shift() {
    const auto shifted = [&](const Code& a, const Code& b) {
      if (expr_->op == Op::Shr) return wrapped(infix(a, ">>", b));
      if (!is_signed() && width_ >= 32) return infix(a, "<<", b);
      return value_of(dtype_, infix(call(unsigned_type(), {a}), "<<", b));
    };
    if (const Interval count = range(1); count.low >= 0 && count.high < width_) return shifted(args_[0], args_[1]);
    return through_helper([&] {
      const Code emptied = expr_->op == Op::Shr && is_signed() ? shifted({"a"}, number(width_ - 1)) : zero();
      const Code inside = infix(call(unsigned_type(), {{"b"}}), "<", number(width_));
      return fmt::format("return {};", conditional(inside, shifted({"a"}, {"b"}), emptied).text);
    });
  }

  Unit& unit_;
  const Facts& facts_;
  const Expr& expr_;
  const std::vector<Code>& args_;
  DType dtype_;
  int width_;
};

Code native(Unit& unit, Op op, std::string_view type, DType carrier, const std::vector<Code>& args) {
  const std::string_view name = info(op).name;
  return unit.pure_ptx(fmt::format("{}_{}", name, type), fmt::format("{}.rn.{} %0, %1, %2", name, type), carrier,
                       carrier, args);
}

}  // namespace

bool is_native(const Unit& unit, Op op, DType dtype) {
  // F32 has more than twice their precision, so rounding through it, as the IR defines them, gives the same result.
  return (op == Op::Add || op == Op::Sub || op == Op::Mul) &&
         (dtype == DType::F16 || (dtype == DType::BF16 && unit.has(90)));
}

Code native_pair(Unit& unit, Op op, DType dtype, const Code& a, const Code& b) {
  return native(unit, op, fmt::format("{}x2", tag(dtype)), DType::U32, {a, b});
}

Code operation(Unit& unit, const Facts& facts, const Expr& expr, const std::vector<Code>& args) {
  const Op op = expr->op;
  const DType dtype = expr->args[0]->dtype;
  if (is_narrow_float(dtype)) return native(unit, op, tag(dtype), dtype, args);
  if (is_float(dtype)) return on_floats(unit, op, dtype, args);
  if (op == Op::Freeze) return args[0];
  if (info(op).gives_bool) return plain(op, args);
  if (dtype == DType::Bool) return op == Op::BitNot ? plain(Op::Not, args) : call("bool", {plain(op, args)});
  return IntegerOperation(unit, facts, expr, args).print();
}

}  // namespace tw::cuda
