#include "targets/cuda/ptx.h"

#include <algorithm>

#include "support/error.h"
#include "targets/cuda/expressions.h"
#include "targets/cuda/memory.h"

namespace tw::cuda {
namespace {

constexpr size_t kLineWidth = 100;

/// Puts `line_break` in the place of a space wherever a line gets too long.
std::string wrapped(std::string_view text, std::string_view line_break) {
  std::string result;
  while (text.size() > kLineWidth) {
    const size_t space = text.rfind(' ', kLineWidth);
    if (space == std::string_view::npos) break;
    result.append(text.substr(0, space)).append(line_break);
    text.remove_prefix(space + 1);
  }
  return result.append(text);
}

}  // namespace

std::string PtxCall::add(std::string parameter, Code argument, AsmOperand operand) {
  parameters_ += (parameters_.empty() ? "" : ", ") + std::move(parameter);
  arguments_.push_back(std::move(argument));
  std::string slots;
  for (int i = 0; i < std::max(operand.count, 1); ++i) slots += fmt::format("{}%{}", i == 0 ? "" : ", ", slots_++);
  operands_.push_back(std::move(operand));
  return slots;
}

std::string PtxCall::registers(std::string_view name, const Expr& place, int count, Use use) {
  ensure(is_true(mask_of(place)), "an instruction's registers cannot be masked");
  auto [pointer, dtype] = registers_at(writer_, place);
  std::string modifier;
  if (use != Use::Read) modifier = use == Use::Write ? "=" : "+";
  return "{" +
         add(fmt::format("{}{}* {}", use == Use::Read ? "const " : "", c_type(dtype), name), std::move(pointer),
             {modifier + constraint(dtype), std::string(name), count}) +
         "}";
}

std::string PtxCall::value(std::string_view name, DType dtype, Code code) {
  return add(fmt::format("{} {}", c_type(dtype), name), std::move(code), {{constraint(dtype)}, std::string(name)});
}

std::string PtxCall::value(std::string_view name, const Expr& expr) {
  return value(name, DType::I32, print(writer_, expr));
}

std::string PtxCall::shared(std::string_view name, const Expr& place) {
  ensure(is_true(mask_of(place)), "an instruction's shared operand cannot be masked");
  return "[" + value(name, DType::U32, shared_address(writer_, place)) + "]";
}

std::string PtxCall::pointer(std::string_view name, Code code) {
  return add(fmt::format("const void* {}", name), std::move(code), {"l", std::string(name)});
}

std::string PtxCall::operand_list(bool outputs) const {
  std::string list;
  for (const auto& [constraint, name, count] : operands_) {
    if ((constraint.size() == 2) != outputs) continue;
    for (int i = 0; i < std::max(count, 1); ++i) {
      list += fmt::format("{}\"{}\"({})", list.empty() ? " " : ", ", constraint,
                          count == 0 ? name : fmt::format("{}[{}]", name, i));
    }
  }
  return list;
}

void PtxCall::write(std::string_view name, const std::string& instruction, bool touches_memory) {
  const auto define = [&] {
    const std::string indent = "\n             ";
    const std::string operands =
        fmt::format(":{} :{}{}", operand_list(true), operand_list(false), touches_memory ? " : \"memory\"" : "");
    return Helper{"void", parameters_,
                  fmt::format("asm volatile(\"{}\"{}{});", wrapped(instruction, "\"" + indent + "\" "), indent,
                              wrapped(operands, indent + "  "))};
  };
  writer_.statement(call(writer_.unit.helper(name, define), arguments_));
}

}  // namespace tw::cuda
