#include "frontend/random.h"

#include <numbers>

#include "frontend/buffers.h"
#include "frontend/control.h"
#include "frontend/scalars.h"

namespace tw::frontend {
namespace {

/// The words of a generator's state.
struct RandomState {
  /// Four words: the number of the block in `kBlock`, then the sequence.
  static constexpr int kCounter = 0;
  static constexpr int kKey = 4;
  static constexpr int kBlock = 6;
  /// The next word to give. From 4 on it lies in the next block.
  static constexpr int kNext = 10;
  /// The second of a pair of normal numbers.
  static constexpr int kHasSpare = 11;
  static constexpr int kSpare = 12;
  static constexpr int kWords = 13;

  Buffer words;
  Span span;

  [[nodiscard]] Expr operator[](int word) const { return load(place(words, {integer(word)})); }
  [[nodiscard]] Store set(int word, const Expr& value) const {
    return {place(words, {integer(word)}), cast(DType::U32, value)};
  }
  void add(Block& block, int word, const Expr& value) const { block.push_back(make_stmt(set(word, value), span)); }
};

RandomState random_state(Builder& builder) {
  const auto& generators = builder.launch("a random number").generators;
  for (auto words = generators.rbegin(); words != generators.rend(); ++words) {
    if (builder.in_scope(*words)) return {*words, builder.span()};
  }
  builder.fail(
      "random numbers need an earlier T.rng_init(seed) in this launch, and not in a branch or loop that has ended");
}

/// Steps the counter, and puts it through the ten rounds.
Block next_random_block(const RandomState& state) {
  constexpr std::array<int64_t, 2> kMultipliers{0xD2511F53, 0xCD9E8D57};
  constexpr std::array<int64_t, 2> kKeySteps{0x9E3779B9, 0xBB67AE85};
  constexpr int kCounter = RandomState::kCounter;
  Block block;
  const auto named = [&](const Expr& value) {
    Var var = make_var("philox", value->dtype);
    block.push_back(make_stmt(Let{var, value}, state.span));
    return var;
  };
  state.add(block, kCounter, state[kCounter] + 1);
  state.add(block, kCounter + 1, state[kCounter + 1] + cast(DType::U32, eq(state[kCounter], 0)));
  std::array<Expr, 4> words;
  for (int i = 0; i < 4; ++i) words.at(i) = named(state[kCounter + i]);
  for (int64_t round = 0; round < 10; ++round) {
    const auto key = [&](int i) { return state[RandomState::kKey + i] + (round * kKeySteps.at(i) & UINT32_MAX); };
    const auto high = [](const Expr& product) { return cast(DType::U32, binary(Op::Shr, product, 32)); };
    const Expr first = named(cast(DType::U64, words[0]) * kMultipliers[0]);
    const Expr second = named(cast(DType::U64, words[2]) * kMultipliers[1]);
    words = {named(high(second) ^ words[1] ^ key(0)), cast(DType::U32, second), named(high(first) ^ words[3] ^ key(1)),
             cast(DType::U32, first)};
  }
  for (int i = 0; i < 4; ++i) state.add(block, RandomState::kBlock + i, words.at(i));
  state.add(block, RandomState::kNext, state[RandomState::kNext] - 4);
  return block;
}

/// The middle of one of 2³² equal parts of the range from 0 to `end`.
Expr random_fraction(Builder& builder, double end) {
  const Expr part = real(end * 0x1p-32);
  return make(Op::Fma, {cast(DType::F32, random_bits(builder).expr), part, part * real(0.5)});
}

}  // namespace

void seed_random(Builder& builder, const Value& seed, const std::optional<Value>& sequence, const Value& offset) {
  Launch& launch = builder.launch("T.rng_init");
  const auto whole = [&](const Value& value, const std::string& name) {
    if (!is_integer(value.expr->dtype)) {
      builder.fail("T.rng_init: the {} must be an integer, but is {}", name, name_of(value.expr->dtype));
    }
    return builder.snapshot(name, read_as(builder, DType::U64, value));
  };
  const Kernel& kernel = launch.kernel;
  Expr own = integer(0, DType::I64);
  for (size_t axis = kernel.grid.size(); axis-- > 0;) own = own * kernel.grid[axis] + kernel.block_vars[axis];
  const Expr key = whole(seed, "seed");
  const Expr stream = whole(sequence.value_or(pure_value(own * kernel.threads + kernel.thread)), "sequence");
  const Expr skipped = whole(offset, "offset");

  const RandomState state{allocate(builder, "rng", DType::U32, {integer_literal(RandomState::kWords)}, Scope::Local)};
  launch.generators.push_back(state.words);
  const auto set_pair = [&](int word, const Expr& value) {
    builder.emit(state.set(word, value));
    builder.emit(state.set(word + 1, binary(Op::Shr, value, 32)));
  };
  // The first draw steps on to the block that holds the offset.
  set_pair(RandomState::kCounter, binary(Op::Shr, skipped, 2) - 1);
  set_pair(RandomState::kCounter + 2, stream);
  set_pair(RandomState::kKey, key);
  builder.emit(state.set(RandomState::kNext, binary(Op::BitAnd, skipped, 3) + 4));
  builder.emit(state.set(RandomState::kHasSpare, integer(0)));
}

Value random_bits(Builder& builder) {
  const RandomState state = random_state(builder);
  const Expr next = state[RandomState::kNext];
  builder.emit(If{le(4, next), next_random_block(state), {}});
  // An index that varies would take the state out of registers.
  Expr word = state[RandomState::kBlock + 3];
  for (int i = 2; i >= 0; --i) word = select(eq(next, i), state[RandomState::kBlock + i], word);
  const Expr drawn = builder.snapshot("random", word);
  builder.emit(state.set(RandomState::kNext, next + 1));
  return pure_value(drawn);
}

Value random_uniform(Builder& builder) { return pure_value(random_fraction(builder, 1)); }

Value random_normal(Builder& builder) {
  const RandomState state = random_state(builder);
  const Expr result = place(allocate(builder, "normal", DType::F32, {integer_literal(1)}, Scope::Local), {integer(0)});
  const Expr has_spare = state[RandomState::kHasSpare];
  begin_if(builder, builder.value(eq(has_spare, 0)));
  const Expr radius =
      builder.snapshot("radius", make(Op::Sqrt, {real(-2) * make(Op::Log, {random_fraction(builder, 1)})}));
  const Expr angle = builder.snapshot("angle", random_fraction(builder, 2 * std::numbers::pi));
  builder.emit(Store{result, make(Op::Sin, {angle}) * radius});
  builder.emit(state.set(RandomState::kSpare, reinterpret(DType::U32, make(Op::Cos, {angle}) * radius)));
  begin_else(builder);
  builder.emit(Store{result, reinterpret(DType::F32, state[RandomState::kSpare])});
  end_scope(builder);
  builder.emit(state.set(RandomState::kHasSpare, has_spare ^ 1));
  return pure_value(builder.snapshot("normal", load(result)));
}

}  // namespace tw::frontend
