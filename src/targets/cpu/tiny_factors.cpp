#include "targets/cpu/product.h"

// `vdpbf16ps` takes subnormal operands and products for zero. Factors of at least 2^-63 give neither.

namespace tw::cpu {

Expr has_tiny_factor(Block& block, const Buffer& packed, int lanes, const VectorWalk& walk) {
  constexpr int64_t kLeastSafeMagnitude = 0x2000;
  const int halves = 2 * lanes;
  const auto vector = [&](const Expr& first) { return ramp(first, integer(1), halves); };
  const auto splat = [&](int64_t value) { return broadcast(integer(value, DType::U16), halves); };
  const Buffer factors = make_view(packed, "factors", DType::U16, {integer(tile_bytes(packed) / 2)});
  const Buffer least = make_tile("least", DType::U16, Scope::Local, {halves});
  const Expr all = place(least, {vector(integer(0))});

  append(block, {make_stmt(Allocate{least}), assign(all, splat(UINT16_MAX))});
  append(block, walk([&](const Expr& first_word) {
           // Less one, a zero becomes the largest of all.
           const Expr magnitude = binary(Op::BitAnd, load(place(factors, {vector(first_word * 2)})), INT16_MAX);
           return Block{assign(all, minimum(load(all), magnitude - 1))};
         }));
  block.push_back(assign(all, cast(DType::U16, lt(load(all), kLeastSafeMagnitude - 1))));
  const Buffer flags = make_view(least, "flags", DType::U64, {integer(halves / 4)});
  Expr any = integer(0, DType::U64);
  for (int i = 0; i < halves / 4; ++i) any = binary(Op::BitOr, any, load(place(flags, {integer(i)})));
  Var found = make_var("has_tiny_factor", DType::Bool);
  block.push_back(make_stmt(Let{found, ne(any, 0)}));
  return found;
}

Expr add_pairs_as_floats(const Expr& sums, const Expr& a, const Expr& b) {
  const auto low = [](const Expr& word) { return reinterpret(DType::F32, binary(Op::Shl, word, 16)); };
  const auto high = [](const Expr& word) { return reinterpret(DType::F32, binary(Op::BitAnd, word, -(1 << 16))); };
  return make(Op::Fma, {low(a), low(b), make(Op::Fma, {high(a), high(b), sums})});
}

}  // namespace tw::cpu
