#include "targets/llvm/dot.h"

namespace tw::llvm {
namespace {

constexpr std::string_view kPrefix = "llvm.dot.";
// Arm's bfdot is left out, since it rounds to odd.
constexpr DotInstruction kBfloatPairs{"vdpbf16ps", DType::BF16, DType::F32};
constexpr DotInstruction kBiasedBytes{"vpdpbusd", DType::I8, DType::I32, true};
constexpr DotInstruction kSignedBytes{"sdot", DType::I8, DType::I32};
constexpr DotInstruction kShortPairs{"pmaddwd", DType::I16, DType::I32};

}  // namespace

Expr DotInstruction::apply(const Expr& sums, const Expr& a, const Expr& b) const {
  return call_extern(sum, fmt::format("{}{}", kPrefix, name), {sums, a, b});
}

std::optional<DotInstruction> dot_instruction(const Machine& machine, DType operand, DType sum) {
  if (operand == DType::BF16 && sum == DType::F32 && machine.has("avx512bf16")) return kBfloatPairs;
  if (!is_integer(operand) || bits(operand) > 8 || sum != DType::I32) return std::nullopt;
  const bool fits_bytes = operand != DType::U8;
  if (machine.is_arm()) return fits_bytes && machine.has("dotprod") ? std::optional(kSignedBytes) : std::nullopt;
  const int width = machine.vector_bytes();
  if (fits_bytes && machine.has(width == 64 ? "avx512vnni" : "avxvnni")) return kBiasedBytes;
  if (width == 16 || machine.has(width == 64 ? "avx512bw" : "avx2")) return kShortPairs;
  return std::nullopt;
}

bool is_dot(const Expr& call) { return call->name.starts_with(kPrefix); }

Value emit_dot(Writer& out, const Expr& call, const std::vector<Value>& args) {
  const std::string_view name = std::string_view(call->name).substr(kPrefix.size());
  const Value& sums = args[0];
  const int width = 32 * call->lanes;
  const auto groups = [&](size_t i, const char* element, int group) {
    const Type type{element, group * call->lanes};
    return out.define(type, "bitcast {} to {}", args[i], type.text());
  };
  if (name == kBiasedBytes.name) {
    return out.call(sums.type, fmt::format("llvm.x86.avx512.vpdpbusd.{}", width),
                    {sums, groups(1, "i32", 1), groups(2, "i32", 1)});
  }
  if (name == kBfloatPairs.name) {
    return out.call(sums.type, fmt::format("llvm.x86.avx512bf16.dpbf16ps.{}", width),
                    {sums, groups(1, "bfloat", 2), groups(2, "bfloat", 2)});
  }
  if (name == kSignedBytes.name) {
    return out.call(sums.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", {sums, groups(1, "i8", 4), groups(2, "i8", 4)});
  }
  const char* pairs = width == 512 ? "avx512.pmaddw.d.512" : width == 256 ? "avx2.pmadd.wd" : "sse2.pmadd.wd";
  return out.binary("add", sums,
                    out.call(sums.type, fmt::format("llvm.x86.{}", pairs), {groups(1, "i16", 2), groups(2, "i16", 2)}));
}

}  // namespace tw::llvm
