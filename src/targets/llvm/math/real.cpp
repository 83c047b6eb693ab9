#include "targets/llvm/math/real.h"

#include <bit>
#include <cmath>

namespace tw::llvm::math {

Real Real::like(double number) const {
  return {out, constant_bits(value.type, is_double() ? std::bit_cast<uint64_t>(number)
                                                     : std::bit_cast<uint32_t>(static_cast<float>(number)))};
}

Mask has_bit(const Bits& bits, int position) {
  const Bits kept = bits.with("and", bits.like(1) << position);
  return {bits.out, bits.out->compare("icmp ne", kept.value, bits.like(0).value)};
}

Bits bits_of(const Real& x) { return {x.out, x.out->convert("bitcast", x.value, x.is_double() ? "i64" : "i32")}; }

Real from_bits(const Bits& bits) {
  return {bits.out, bits.out->convert("bitcast", bits.value, bits.value.type.element == "i64" ? "double" : "float")};
}

Real intrinsic(std::string_view name, std::initializer_list<Real> args) {
  std::vector<Value> values;
  for (const Real& arg : args) values.push_back(arg.value);
  Writer* out = args.begin()->out;
  return {out, out->call(values[0].type, fmt::format("llvm.{}.{}", name, values[0].type.suffix()), values)};
}

Real polynomial(const Real& x, std::span<const double> coefficients) {
  Real sum = x.like(coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = multiply_add(sum, x, coefficients[i]);
  return sum;
}

Nearest nearest(const Real& x, double factor, int bias) {
  // The last place of `anchor` is worth one, so the addition does the rounding.
  const double anchor = std::ldexp(1.5, x.mantissa_bits()) + bias;
  const Real sum = multiply_add(x, x.like(factor), anchor);
  return {sum - anchor, bits_of(sum)};
}

}  // namespace tw::llvm::math
