#include "targets/cxx/code.h"

#include <fmt/core.h>

#include <array>

#include "support/error.h"

namespace tw::cxx {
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

Binding binding_of(std::string_view symbol) {
  if (symbol == "*" || symbol == "/" || symbol == "%") return Binding::Product;
  if (symbol == "+" || symbol == "-") return Binding::Sum;
  if (symbol == "<" || symbol == "<=" || symbol == "==" || symbol == "!=") return Binding::Comparison;
  if (symbol == "&&") return Binding::And;
  return symbol == "||" ? Binding::Or : Binding::Bitwise;
}

}  // namespace

void require_printable(const Expr& expr, const Span& span) {
  // An expression is printed as a tree, so sharing inside it does not count.
  constexpr uint32_t kLargest = 200'000;
  ensure(expr->lanes == 1, "a vector where a scalar is needed");
  if (expr->size <= kLargest) return;
  refuse(span, "this expression has more than {} operations; keep parts of it in variables from T.alloc_var", kLargest);
}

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

std::string_view integer_aliases() {
  return R"(using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
)";
}

std::string Helpers::helper(std::string_view name, const std::function<Helper()>& define) {
  std::string full_name = prefix_ + std::string(name);
  if (!defined_.insert(full_name).second) return full_name;
  const Helper helper = define();
  text_ += helper.generic.empty() ? "\n" : fmt::format("\ntemplate <{}>\n", helper.generic);
  text_ += fmt::format("{} {} {}({}) {{\n  ", qualifiers_, helper.result, full_name, helper.parameters);
  for (const char c : helper.body) {
    text_ += c;
    if (c == '\n') text_ += "  ";
  }
  text_ += "\n}\n";
  return full_name;
}

Code Helpers::extremum(bool larger, const Code& a, const Code& b) {
  const std::string name = larger ? "max" : "min";
  const auto define = [&] {
    return Helper{"T", "T a, T b", larger ? "return a < b ? b : a;" : "return b < a ? b : a;", "class T"};
  };
  return call(has_min_max_ ? name : helper(name, define), {a, b});
}

}  // namespace tw::cxx
