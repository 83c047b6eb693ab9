#include "targets/gpu/shifted_load.h"

#include "targets/gpu/build.h"
#include "targets/gpu/group_moves.h"

namespace tw::gpu {

Block shifted_load(const Expr& aligned, const Expr& shift, const Buffer& registers, const Expr& first,
                   const Span& span) {
  constexpr int64_t kWords = kVectorBits / 32;
  const DType dtype = aligned->buffer->dtype;
  const int64_t width = kVectorBits / bits(dtype);
  const Buffer window = make_tile(aligned->buffer->name + "_window", dtype, Scope::Local, {2 * width});
  const Buffer window_words = make_view(window, window->name, DType::U32, {integer(2 * kWords)});
  Block result{allocate(window)};
  for (const int64_t start : {int64_t{0}, width}) {
    std::vector<Expr> indices = indices_of(aligned);
    indices.back() = indices.back() + start;
    result.push_back(store(lanes_from(element(window, start), width),
                           load(lanes_from(place(aligned->buffer, indices), width)), span));
  }
  const auto named = [&](const std::string& name, const Expr& value) {
    const Var var = make_var(name, value->dtype);
    result.push_back(make_stmt(Let{var, value}, span));
    return var;
  };

  // Registers cannot be indexed at run time, so each bit of the distance selects between words.
  const Expr distance = named("shift", shift * bits(dtype));
  std::vector<Expr> words(2 * kWords);
  for (int64_t i = 0; i < 2 * kWords; ++i) words[i] = named("word", load(element(window_words, i)));
  for (const size_t step : {2, 1}) {
    const Expr moves = ne(binary(Op::BitAnd, distance, static_cast<int64_t>(32 * step)), 0);
    for (size_t i = 0; i + step < words.size(); ++i) words[i] = named("word", select(moves, words[i + step], words[i]));
    words.resize(words.size() - step);
  }
  for (int64_t i = 0; i < kWords; ++i) {
    const Expr pair =
        binary(Op::BitOr, binary(Op::Shl, cast(DType::U64, words[i + 1]), 32), cast(DType::U64, words[i]));
    const Expr word = cast(DType::U32, binary(Op::Shr, pair, cast(DType::U64, distance % 32)));
    result.push_back(store(element(window_words, i), word, span));
  }
  result.push_back(
      store(lanes_from(element(registers, first), width), load(lanes_from(element(window, 0), width)), span));
  return result;
}

}  // namespace tw::gpu
