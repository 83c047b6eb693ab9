#include "targets/llvm/intrinsics.h"

#include <map>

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

}  // namespace tw::llvm
