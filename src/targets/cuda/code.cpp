#include "targets/cuda/code.h"

#include <array>

#include "support/error.h"

namespace tw::cuda {
namespace {

struct Spelling {
  std::string_view c_type;
  std::string_view tag;
};

/// In the order of `DType`.
constexpr std::array<Spelling, 19> kSpellings = {{
    {"bool", "bool"}, {"i8", "s4"},     {"u8", "u4"},     {"i8", "s8"},      {"u8", "u8"},
    {"i16", "s16"},   {"u16", "u16"},   {"int", "s32"},   {"u32", "u32"},    {"i64", "s64"},
    {"u64", "u64"},   {"e2m1", "e2m1"}, {"e4m3", "e4m3"}, {"e5m2", "e5m2"},  {"f16", "f16"},
    {"bf16", "bf16"}, {"float", "f32"}, {"float", "f32"}, {"double", "f64"},
}};
static_assert(kSpellings.size() == static_cast<size_t>(DType::F64) + 1);

constexpr std::string_view kAliases = R"(using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
// Narrow floats are held as their bits.
using f16 = u16;
using bf16 = u16;
using e4m3 = u8;
using e5m2 = u8;
using e2m1 = u8;
)";

Binding binding_of(std::string_view symbol) {
  if (symbol == "*" || symbol == "/" || symbol == "%") return Binding::Product;
  if (symbol == "+" || symbol == "-") return Binding::Sum;
  if (symbol == "<" || symbol == "<=" || symbol == "==" || symbol == "!=") return Binding::Comparison;
  if (symbol == "&&") return Binding::And;
  return symbol == "||" ? Binding::Or : Binding::Bitwise;
}

}  // namespace

Code call(std::string_view function, const std::vector<Code>& args) {
  std::string text(function);
  text += '(';
  for (const Code& arg : args) {
    if (&arg != args.data()) text += ", ";
    text += arg.text;
  }
  return {text + ')'};
}

Code prefix(std::string_view symbol, const Code& operand) {
  return {std::string(symbol) + operand.as(Binding::Primary), Binding::Unary};
}

Code infix(const Code& left, std::string_view symbol, const Code& right) {
  const Binding binding = binding_of(symbol);
  // Few readers know how C++ ranks shifts and bitwise operators, so their operands get parentheses.
  const Binding tighter =
      binding == Binding::Bitwise ? Binding::Unary : static_cast<Binding>(static_cast<int>(binding) + 1);
  const bool chains = binding != Binding::Bitwise && binding != Binding::Comparison;
  return {fmt::format("{} {} {}", left.as(chains ? binding : tighter), symbol, right.as(tighter)), binding};
}

Code conditional(const Code& condition, const Code& a, const Code& b) {
  return {fmt::format("{} ? {} : {}", condition.as(Binding::Or), a.as(Binding::Or), b.text), Binding::Conditional};
}

Code number(int64_t value) { return {std::to_string(value), value < 0 ? Binding::Unary : Binding::Primary}; }

std::string_view c_type(DType dtype) { return kSpellings[static_cast<size_t>(dtype)].c_type; }

std::string_view tag(DType dtype) { return kSpellings[static_cast<size_t>(dtype)].tag; }

char constraint(DType dtype) {
  if (dtype == DType::F64) return 'd';
  if (is_f32(dtype)) return 'f';
  ensure(bits(dtype) >= 16, "PTX has no constraint for a byte");
  if (bits(dtype) == 16) return 'h';
  return bits(dtype) == 32 ? 'r' : 'l';
}

std::string Unit::helper(std::string_view name, const std::function<Helper()>& define) {
  std::string full_name = "tw_" + std::string(name);
  if (!defined_.insert(full_name).second) return full_name;
  const Helper helper = define();
  helpers_ += helper.generic.empty() ? "\n" : fmt::format("\ntemplate <{}>\n", helper.generic);
  helpers_ += fmt::format("__device__ __forceinline__ {} {}({}) {{\n  ", helper.result, full_name, helper.parameters);
  for (const char c : helper.body) {
    helpers_ += c;
    if (c == '\n') helpers_ += "  ";
  }
  helpers_ += "\n}\n";
  return full_name;
}

Code Unit::pure_ptx(std::string_view name, std::string_view instruction, DType result, DType operand,
                    const std::vector<Code>& args) {
  const auto define = [&] {
    std::string parameters;
    std::string inputs;
    for (size_t i = 0; i < args.size(); ++i) {
      const char* separator = i == 0 ? "" : ", ";
      const auto letter = static_cast<char>('a' + i);
      parameters += fmt::format("{}{} {}", separator, c_type(operand), letter);
      inputs += fmt::format("{}\"{}\"({})", separator, constraint(operand), letter);
    }
    return Helper{std::string(c_type(result)), parameters,
                  fmt::format("{} r;\nasm(\"{};\" : \"={}\"(r) : {});\nreturn r;", c_type(result), instruction,
                              constraint(result), inputs)};
  };
  return call(helper(name, define), args);
}

std::string Unit::definitions() const { return std::string(kAliases) + helpers_; }

}  // namespace tw::cuda
