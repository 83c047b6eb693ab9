#include "targets/cxx/integers.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/scalar.h"
#include "support/arithmetic.h"

namespace tw::cxx {
namespace {

Code signed_text(std::string text) {
  const Binding binding = text[0] == '-' ? Binding::Unary : Binding::Primary;
  return {std::move(text), binding};
}

/// Prints one operation on integers. C++ promotes the narrow ones to `int`, so their results are wrapped afterwards.
class IntegerOperation {
 public:
  IntegerOperation(Helpers& helpers, const Facts& facts, const Expr& expr, const std::vector<Code>& args)
      : helpers_(helpers),
        facts_(facts),
        expr_(expr),
        args_(args),
        dtype_(expr->args[0]->dtype),
        width_(bits(dtype_)) {}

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
        return wrapped(helpers_.extremum(expr_->op == Op::Max, args_[0], args_[1]));
      default:
        return wrapped(plain(expr_->op, args_));
    }
  }

 private:
  [[nodiscard]] bool is_signed() const { return is_signed_integer(dtype_); }
  [[nodiscard]] std::string_view unsigned_type() const { return width_ == 64 ? "u64" : "u32"; }
  [[nodiscard]] Code zero() const { return integer_literal({dtype_, 0}); }
  [[nodiscard]] Code wrapped(const Code& value) const { return width_ < 32 ? low_bits(dtype_, value) : value; }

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
    return call(helpers_.helper(info(op).name, define), args);
  }

  /// Calls a helper of this operation and type, whose operands are `a` and `b`.
  Code through_helper(const std::function<std::string()>& body) {
    const auto define = [&] {
      const std::string type(c_type(dtype_));
      return Helper{type, args_.size() == 1 ? type + " a" : fmt::format("{0} a, {0} b", type), body()};
    };
    return call(helpers_.helper(fmt::format("{}_{}", info(expr_->op).name, tag(dtype_)), define), args_);
  }

  [[nodiscard]] Code negated_a() const { return low_bits(dtype_, infix({"0"}, "-", call(unsigned_type(), {{"a"}}))); }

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
                              : infix(args_[0], "&", integer_literal(Scalar::of_int(dtype_, divisor - 1))));
    }
    const Interval a = range(0);
    const Interval b = range(1);
    if (a.low >= 0 && b.low >= 0) {
      // Unsigned division is the cheapest, the more so in 32 bits.
      const std::string_view type = std::in_range<uint32_t>(std::max(a.high, b.high)) ? "u32" : "u64";
      Code right = call(type, {args_[1]});
      if (b.low == 0) right = helpers_.extremum(true, right, call(type, {{"1"}}));
      return low_bits(dtype_, infix(call(type, {args_[0]}), symbol, right));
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
      return low_bits(dtype_, infix(call(unsigned_type(), {a}), "<<", b));
    };
    if (const Interval count = range(1); count.low >= 0 && count.high < width_) return shifted(args_[0], args_[1]);
    return through_helper([&] {
      const Code emptied = expr_->op == Op::Shr && is_signed() ? shifted({"a"}, number(width_ - 1)) : zero();
      const Code inside = infix(call(unsigned_type(), {{"b"}}), "<", number(width_));
      return fmt::format("return {};", conditional(inside, shifted({"a"}, {"b"}), emptied).text);
    });
  }

  Helpers& helpers_;
  const Facts& facts_;
  const Expr& expr_;
  const std::vector<Code>& args_;
  DType dtype_;
  int width_;
};

}  // namespace

Code integer_literal(Scalar value) {
  if (value.dtype == DType::Bool) return {value.bits != 0 ? "true" : "false"};
  if (bits(value.dtype) < 32) return call(c_type(value.dtype), {number(value.as_int())});
  const bool is_long = bits(value.dtype) == 64;
  if (!is_signed_integer(value.dtype)) return {fmt::format("{}{}", value.bits, is_long ? "ull" : "u")};
  const std::string_view suffix = is_long ? "ll" : "";
  if (value == lowest(value.dtype)) return {fmt::format("{}{} - 1", value.as_int() + 1, suffix), Binding::Sum};
  return signed_text(fmt::format("{}{}", value.as_int(), suffix));
}

std::optional<Code> decimal_literal(Scalar value) {
  const double real = value.as_float();
  const bool is_double = value.dtype == DType::F64;
  const double smallest = is_double ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  if (!std::isfinite(real) || (real != 0 && std::fabs(real) < smallest)) return std::nullopt;
  // These are the shortest digits that read back as the same value.
  std::string text = is_double ? fmt::format("{}", real) : fmt::format("{}", static_cast<float>(real));
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return signed_text(is_double ? text : text + "f");
}

Code low_bits(DType dtype, const Code& bits) {
  switch (dtype) {
    case DType::Bool:
      return call("bool", {infix(bits, "&", {"1"})});
    case DType::I4:
      return call("i8", {infix(call("int", {infix(call("u32", {bits}), "<<", {"28"})}), ">>", {"28"})});
    case DType::U4:
    case DType::F4E2M1:
      return call(c_type(dtype), {infix(bits, "&", {"15"})});
    default:
      return call(c_type(dtype), {bits});
  }
}

Code plain(Op op, const std::vector<Code>& args) {
  return args.size() == 1 ? prefix(info(op).symbol, args[0]) : infix(args[0], info(op).symbol, args[1]);
}

Code integer_operation(Helpers& helpers, const Facts& facts, const Expr& expr, const std::vector<Code>& args) {
  const Op op = expr->op;
  const DType dtype = expr->args[0]->dtype;
  if (op == Op::Freeze) return args[0];
  if (info(op).gives_bool) return plain(op, args);
  if (dtype == DType::Bool) return op == Op::BitNot ? plain(Op::Not, args) : call("bool", {plain(op, args)});
  return IntegerOperation(helpers, facts, expr, args).print();
}

}  // namespace tw::cxx
