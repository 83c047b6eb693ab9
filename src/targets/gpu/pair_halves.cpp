#include <algorithm>
#include <bit>

#include "analysis/linear.h"
#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/passes.h"

// Two 16-bit floats share a register, and one instruction computes both.
//
// A small integer becomes a float without a conversion. In float16, 1024 has a fraction of ten zero bits whose last is
// worth 1, so OR-ing n into it gives 1024 + n, and subtracting 1024 leaves n. Each step is exact.

namespace tw::gpu {
namespace {

constexpr int kHalfBits = 16;
/// Names are inlined, so this bounds what a chain of them can grow to.
constexpr uint32_t kLargestValue = 512;

/// `word / 2^shift % 2^width`.
struct Field {
  Expr word;
  int shift = 0;
  int width = 128;
};

Field field_of(const Expr& value) {
  const bool divides = value->op == Op::FloorDiv;
  const int64_t divisor = divides || value->op == Op::FloorMod ? as_int(value->args[1]).value_or(0) : 0;
  if (!is_power_of_two(divisor)) return {value};
  const int count = std::countr_zero(static_cast<uint64_t>(divisor));
  const Field inner = field_of(value->args[0]);
  return divides ? Field{inner.word, inner.shift + count, inner.width - count}
                 : Field{inner.word, inner.shift, std::min(inner.width, count)};
}

/// Two numbers below 2^width, in the halves of a U32.
Expr side_by_side(const Expr& low, const Expr& high, int width) {
  const Field first = field_of(low);
  const Field second = field_of(high);
  const bool are_neighbours = first.word == second.word && second.shift == first.shift + width &&
                              std::min(first.width, second.width) >= width && second.shift < bits(first.word->dtype);
  if (!are_neighbours || 3 * width > kHalfBits)
    return cast(DType::U32, low) + cast(DType::U32, high) * (1 << kHalfBits);
  // One product makes two copies of both fields, clear of each other. The mask keeps a different field of each.
  const Expr fields = cast(DType::U32, binary(Op::Shr, first.word, first.shift)) % (1 << 2 * width);
  return binary(Op::BitAnd, fields * (1 + (1 << (kHalfBits - width))), ((1 << width) - 1) * 0x10001);
}

Expr pair_at(const Buffer& buffer, const Expr& index) { return lanes_from(element(buffer, index), 2); }

/// Makes values of two lanes out of the values of two iterations.
class Pairing {
 public:
  Pairing(Facts facts, Span span) : facts_(std::move(facts)), span_(std::move(span)) {}

  Expr pair(const Expr& low, const Expr& high) {
    if (low == high) return broadcast(low, 2);
    if (low->op != high->op) return gathered(low, high);
    if (low->op == Op::Load && are_neighbours(low->args[0], high->args[0])) return load(lanes_from(low->args[0], 2));
    if (bits(low->dtype) != kHalfBits || !is_float(low->dtype)) return gathered(low, high);
    if (low->op == Op::Add || low->op == Op::Sub || low->op == Op::Mul) {
      gains = true;
      return make(low->op, {pair(low->args[0], high->args[0]), pair(low->args[1], high->args[1])});
    }
    if (low->op != Op::Cast || low->args[0]->dtype != high->args[0]->dtype) return gathered(low, high);
    if (const Expr exact = from_small_integers(low->dtype, low->args[0], high->args[0])) return exact;
    return cast(low->dtype, pair(low->args[0], high->args[0]));
  }

  /// Whether the places are the two halves of an aligned pair of registers' elements.
  [[nodiscard]] bool are_neighbours(const Expr& low, const Expr& high) const {
    return low->buffer == high->buffer && low->buffer->scope == Scope::Local && is_true(mask_of(low)) &&
           is_true(mask_of(high)) && facts_.divides(2, low->args[0]) &&
           facts_.proves(eq(high->args[0], low->args[0] + 1));
  }

  /// What must run before the values are used.
  Block prelude;
  bool gains = false;

 private:
  Expr gathered(const Expr& low, const Expr& high) {
    const Buffer both = make_tile("pair", low->dtype, Scope::Local, {2});
    append(prelude, {allocate(both), store(element(both, 0), low, span_), store(element(both, 1), high, span_)});
    return load(pair_at(both, integer(0)));
  }

  /// Null unless the integers are known to span less than the fraction of `dtype`.
  Expr from_small_integers(DType dtype, const Expr& low, const Expr& high) {
    if (!is_integer(low->dtype) || low->dtype == DType::Bool || bits(low->dtype) > 32) return {};
    const int64_t base = dtype == DType::F16 ? 1024 : 128;
    const int64_t least = std::min(facts_.range(low).low, facts_.range(high).low);
    const int64_t most = std::max(facts_.range(low).high, facts_.range(high).high);
    if (least < -base || most > base || most - least >= base || most <= least) return {};
    gains = true;
    const auto counted_up = [&](const Expr& value) { return facts_.simplify(cast(DType::I32, value) - least); };
    const Expr digits = side_by_side(counted_up(low), counted_up(high),
                                     static_cast<int>(std::bit_width(static_cast<uint64_t>(most - least))));
    const Buffer word = make_tile("biased", DType::U32, Scope::Local, {1});
    const auto exponents = static_cast<int64_t>(Scalar::of_int(dtype, base).bits * 0x10001);
    append(prelude, {allocate(word), store(element(word, 0), binary(Op::BitOr, digits, exponents), span_)});
    const Buffer halves = make_view(word, "biased", dtype, {integer(2)});
    return load(pair_at(halves, integer(0))) - broadcast(constant(Scalar::of_int(dtype, base - least)), 2);
  }

  Facts facts_;
  Span span_;
};

/// The body as one store, if it is only names and then a store; else null.
Stmt as_one_store(const Block& body) {
  Substitution names;
  for (const Stmt& written : body) {
    bool is_plain = true;
    Stmt stmt = map_exprs(written, [&](const Expr& expr) {
      Expr inlined = substitute(expr, names);
      is_plain &= inlined->lanes == 1 && inlined->size <= kLargestValue &&
                  !any_of(inlined, [](const Expr& part) { return part->op == Op::Extern; });
      return inlined;
    });
    const auto* name = as<Let>(stmt);
    if (!is_plain || name == nullptr)
      return is_plain && as<Store>(stmt) != nullptr && written == body.back() && names.size() + 1 == body.size()
                 ? stmt
                 : nullptr;
    names[name->var] = name->value;
  }
  return nullptr;
}

std::optional<Block> in_pairs(const Lowering& lowering, const Stmt& stmt, Facts facts) {
  const auto* loop = as<For>(stmt);
  const int64_t count = loop != nullptr && is_int(loop->begin, 0) ? as_int(loop->end).value_or(0) : 0;
  const Stmt body = count > 0 && count % 2 == 0 ? as_one_store(loop->body) : nullptr;
  if (!body) return std::nullopt;
  const Store& write = *as<Store>(body);
  const DType dtype = write.place->buffer->dtype;
  if (dtype != DType::F16 && (dtype != DType::BF16 || lowering.device.capability < 90)) return std::nullopt;
  // The second iteration of a pair must not read what the first one writes.
  const auto reads_other_element = [&](const Expr& part) {
    return part->op == Op::Place && part != write.place && root(part->buffer) == root(write.place->buffer);
  };
  if (any_of(write.value, reads_other_element) || write.place->args[0]->reads_memory) return std::nullopt;

  const Var index = make_var("two", loop->var->dtype);
  const Expr pairs = integer(count / 2, index->dtype);
  facts.bind_range(index, loop->begin, pairs);
  const auto at = [&](const Expr& expr, int lane) {
    return facts.simplify(substitute(expr, {{loop->var, index * 2 + lane}}));
  };
  Pairing pairing(facts, body->span);
  if (!pairing.are_neighbours(at(write.place, 0), at(write.place, 1))) return std::nullopt;
  const Expr value = pairing.pair(at(write.value, 0), at(write.value, 1));
  // A group of neighbours that is copied in pairs stays packed, as a vector load left it.
  const bool copies_group = loop->kind == LoopKind::Unrolled && pairing.prelude.empty();
  if (!pairing.gains && !copies_group) return std::nullopt;
  pairing.prelude.push_back(store(lanes_from(at(write.place, 0), 2), value, body->span));
  return Block{make_stmt(For{index, loop->begin, pairs, pairing.prelude, loop->kind}, stmt->span)};
}

}  // namespace

void pair_halves(Lowering& lowering) {
  if (lowering.device.is_general()) return;
  lowering.kernel.body =
      rewrite_with_facts(lowering.kernel.body, lowering.facts(),
                         [&](const Stmt& stmt, const Facts& facts) { return in_pairs(lowering, stmt, facts); });
}

}  // namespace tw::gpu
