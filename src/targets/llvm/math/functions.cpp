#include "targets/llvm/math/functions.h"

#include <cmath>
#include <numbers>

namespace tw::llvm::math {

Value transcendental(Writer& out, const Machine& machine, Op op, const std::vector<Value>& args) {
  const Real x{&out, args.front()};
  if (const std::optional<Real> result = in_single(machine, op, x)) return result->value;
  const Real wide = to_double(x);
  return to_single(in_double(op, wide, to_double({&out, args.back()}))).value;
}

Split split_exponent(const Real& x) {
  const Bits bits = bits_of(x);
  const Bits exponent = (bits - bits_of(x.like(std::numbers::sqrt2 / 2))) >> x.mantissa_bits();
  const Value word = x.out->convert("trunc", exponent.value, "i32");
  return {from_bits(bits - (exponent << x.mantissa_bits())),
          {x.out, x.out->convert("sitofp", word, x.value.type.element)}};
}

Real logarithm_or_limit(const Real& x, const Real& finite) {
  const Real at_zero = select(equal(x, 0), x.like(-INFINITY), x.like(NAN));
  const Real positive = select(x < INFINITY, finite, x);
  return select(x > 0, positive, at_zero);
}

}  // namespace tw::llvm::math
