#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "support/dtype.h"
#include "targets/gpu/device.h"

// The pieces that CUDA source is put together from.

namespace tw::cuda {

/// How tightly C++ binds an expression, loosest first.
enum class Binding : uint8_t { Conditional, Or, And, Bitwise, Comparison, Sum, Product, Unary, Primary };

/// A C++ expression. Its type is always exactly the `c_type` of the value that it stands for.
struct Code {
  std::string text;
  Binding binding = Binding::Primary;

  /// The text, in parentheses unless it binds at least as tightly as `needed`.
  [[nodiscard]] std::string as(Binding needed) const { return binding < needed ? "(" + text + ")" : text; }
};

/// A call, or a conversion if `function` is a type.
Code call(std::string_view function, const std::vector<Code>& args);
Code prefix(std::string_view symbol, const Code& operand);
Code infix(const Code& left, std::string_view symbol, const Code& right);
Code conditional(const Code& condition, const Code& a, const Code& b);
Code number(int64_t value);

/// Floats narrower than F32 are held as their bits, and 4-bit values are extended to a byte.
std::string_view c_type(DType dtype);
/// The type's name inside helpers' names; also its PTX name, for floats.
std::string_view tag(DType dtype);
/// The `asm` constraint of a register that holds the type.
char constraint(DType dtype);
inline bool is_narrow_float(DType dtype) { return is_float(dtype) && bits(dtype) < 32; }
inline bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
inline bool is_fp8(DType dtype) { return dtype == DType::F8E4M3 || dtype == DType::F8E5M2; }
inline bool is_f32(DType dtype) { return dtype == DType::F32 || dtype == DType::TF32; }

/// A device function: `result name(parameters) { body }`.
struct Helper {
  std::string result;
  std::string parameters;
  /// One statement, or several lines.
  std::string body;
  /// The parameters of a template, if it is one.
  std::string generic = {};
};

/// What the kernels of one translation unit share: the target, and the helpers that they have asked for.
class Unit {
 public:
  Unit(const gpu::Device& device, bool fast_math) : device_(device), fast_math_(fast_math) {}

  [[nodiscard]] const gpu::Device& device() const { return device_; }
  [[nodiscard]] bool has(int capability) const { return device_.capability >= capability; }
  [[nodiscard]] bool fast_math() const { return fast_math_; }

  /// Returns the full name of a helper. The first request defines it, after any helpers that `define` asks for.
  std::string helper(std::string_view name, const std::function<Helper()>& define);
  /// Calls a helper that is one PTX instruction without side effects, whose result is %0.
  Code pure_ptx(std::string_view name, std::string_view instruction, DType result, DType operand,
                const std::vector<Code>& args);
  /// The type aliases and the helpers.
  [[nodiscard]] std::string definitions() const;

 private:
  gpu::Device device_;
  bool fast_math_;
  std::unordered_set<std::string> defined_;
  std::string helpers_;
};

}  // namespace tw::cuda
