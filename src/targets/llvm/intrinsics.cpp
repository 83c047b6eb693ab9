#include "targets/llvm/intrinsics.h"

#include <map>

#include "ir/walk.h"
#include "support/error.h"

namespace tw::llvm {

std::optional<DType> math_function_type(std::string_view name, size_t operands) {
  static const std::map<std::string_view, size_t> arities = [] {
    std::map<std::string_view, size_t> all = {{"acosh", 1}, {"asinh", 1},  {"atanh", 1}, {"cbrt", 1},
                                              {"erfc", 1},  {"tgamma", 1}, {"round", 1}, {"hypot", 2}};
    for (int op = 0; op <= static_cast<int>(Op::CopySign); ++op) {
      const OpInfo& entry = info(static_cast<Op>(op));
      if (!entry.math_function.empty()) all.emplace(entry.math_function, entry.arity);
    }
    return all;
  }();
  const auto is_function = [&](std::string_view base) {
    return arities.contains(base) && arities.at(base) == operands;
  };
  if (is_function(name)) return DType::F64;
  if (name.ends_with('f') && is_function(name.substr(0, name.size() - 1))) return DType::F32;
  return std::nullopt;
}

std::string_view imported_ir(const Kernel& kernel) {
  return kernel.imported_source.starts_with(kIrMark) ? kernel.imported_source : std::string_view();
}

void check_extern_calls(const Kernel& kernel, std::string_view target, std::string_view library) {
  const auto check = [&](const Span& span, const Expr& call) {
    if (library.find("@" + call->name + "(") != std::string_view::npos) return;
    const bool imported = imported_ir(kernel).empty() && kernel.imported_source.find(call->name) != std::string::npos;
    if (!imported && math_function_type(call->name, call->args.size())) return;
    if (!imported_ir(kernel).empty()) {
      refuse(span, "{} cannot call '{}': only the CPU takes imported LLVM IR, which must define it", target,
             call->name);
    }
    refuse(span,
           "{} cannot call the extern function '{}'{}; it has only the C library's mathematics, such as 'erff'. Write "
           "the function in the tile language, or compile for CUDA",
           target, call->name, imported ? ", which is imported CUDA source" : "");
  };
  visit(kernel.body, [&](const Stmt& stmt) {
    for_each_expr(stmt, [&](const Expr& expr) {
      visit(expr, [&](const Expr& part) {
        if (part->op == Op::Extern) check(stmt->span, part);
      });
    });
  });
}

}  // namespace tw::llvm
