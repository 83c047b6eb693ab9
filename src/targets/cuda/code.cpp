#include "targets/cuda/code.h"

#include "support/error.h"

namespace tw::cuda {
namespace {

constexpr std::string_view kFloatAliases = R"(// Narrow floats are held as their bits.
using f16 = u16;
using bf16 = u16;
using e4m3 = u8;
using e5m2 = u8;
using e2m1 = u8;
)";

}  // namespace

char constraint(DType dtype) {
  if (dtype == DType::F64) return 'd';
  if (is_f32(dtype)) return 'f';
  ensure(bits(dtype) >= 16, "PTX has no constraint for a byte");
  if (bits(dtype) == 16) return 'h';
  return bits(dtype) == 32 ? 'r' : 'l';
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

std::string Unit::definitions() const { return fmt::format("{}{}{}", integer_aliases(), kFloatAliases, helpers()); }

}  // namespace tw::cuda
