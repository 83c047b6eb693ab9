#include "targets/gpu/gathers.h"

#include <algorithm>

#include "ir/walk.h"
#include "support/arithmetic.h"
#include "transform/sweeps.h"

namespace tw::gpu {
namespace {

/// Watches how the indices move as the number counts up to `count`. `at` gives them, as constants.
std::optional<std::vector<IndexDigit>> guess_digits(const std::function<std::vector<int64_t>(int64_t)>& at,
                                                    int64_t count) {
  const std::vector<int64_t> origin = at(0);
  std::vector<IndexDigit> digits;
  for (int64_t unit = 1; unit < count; unit *= digits.back().extent) {
    const std::vector<int64_t> next = at(unit);
    const size_t d = std::ranges::mismatch(origin, next).in1 - origin.begin();
    if (d == origin.size() || next[d] < origin[d] ||
        std::ranges::find(digits, d, &IndexDigit::dimension) != digits.end())
      return std::nullopt;
    IndexDigit digit{d, 1, next[d] - origin[d]};
    for (int64_t longest = ceil_div(count, unit); digit.extent < longest;) {
      const int64_t last = (digit.extent + longest) / 2;
      std::vector<int64_t> straight = origin;
      straight[d] += last * digit.step;
      if (at(last * unit) == straight) {
        digit.extent = last + 1;
      } else {
        longest = last;
      }
    }
    if (digit.extent == 1 || digit.extent > kMaxDimension) return std::nullopt;
    digits.push_back(digit);
  }
  return digits;
}

}  // namespace

bool Gather::reads_all_within(const Expr& limit) const {
  Facts within = facts;
  within.assume(both(in_bounds(tensor, indices), limit));
  return within.proves(condition);
}

std::optional<Gather> as_gather(const Stmt& stmt, const Facts& facts) {
  const auto* loop = as<Parallel>(stmt);
  if (loop == nullptr || loop->vars.size() != 2) return std::nullopt;
  const Facts inside = facts.inside(stmt, loop->body);
  const std::optional<Store> store = only_store(loop->body, inside);
  const std::optional<PaddedRead> read = store ? as_padded_read(store->value) : std::nullopt;
  if (!read) return std::nullopt;
  const Buffer& tile = store->place->buffer;
  const std::vector<Expr> indices = indices_of(read->place);
  const auto is_plain = [](const Expr& index) { return !index->reads_memory && index->dtype == DType::I32; };
  if (tile->scope != Scope::Shared || tile->shape != loop->extents || store->place != place(tile, loop->vars) ||
      read->place->buffer->scope != Scope::Global || bits(tile->dtype) < 8 || indices.size() < 2 ||
      !std::ranges::all_of(indices, is_plain) || !std::ranges::all_of(loop->vars, is_plain))
    return std::nullopt;
  return Gather{tile, loop->vars[0], loop->vars[1], read->place->buffer, indices, read->condition, inside};
}

std::optional<IndexDigits> find_digits(const std::vector<Expr>& indices, const Var& tile, const Var& lane, int64_t size,
                                       const Facts& facts) {
  const Interval tiles = tile ? facts.range(tile) : Interval();
  if ((tile && tile->dtype != DType::I32) || tiles.low < 0 || tiles.high > (INT32_MAX - size + 1) / size)
    return std::nullopt;
  Substitution values;
  for (const Var& var : variables_in(indices)) values[var] = cast(var->dtype, integer(0));
  const auto at = [&](int64_t number) {
    if (tile) values[tile] = integer(number / size);
    values[lane] = integer(number % size);
    std::vector<int64_t> result(indices.size());
    std::ranges::transform(indices, result.begin(),
                           [&](const Expr& index) { return as_int(substitute(index, values)).value_or(0); });
    return result;
  };
  const std::optional<std::vector<IndexDigit>> guess = guess_digits(at, (tiles.high + 1) * size);
  if (!guess || guess->empty()) return std::nullopt;

  IndexDigits result{tile ? tile * size : integer(0), *guess, indices};
  const auto counts = [&](const Expr& rest) { return uses(rest, lane) || (tile && uses(rest, tile)); };
  const Expr number = result.start + lane;
  Expr peeled = number;
  int64_t unit = 1;
  for (const auto& [d, extent, step] : result.digits) {
    const bool is_highest = d == result.digits.back().dimension;
    // A digit cancels only in the spelling that the program has.
    const std::vector<Expr> spellings =
        is_highest ? std::vector{number / unit, peeled}
                   : std::vector{number / unit % extent, peeled % extent, number % (unit * extent) / unit};
    for (const Expr& digit : spellings) {
      if (counts(result.rest[d])) result.rest[d] = facts.simplify(indices[d] - digit * step);
    }
    peeled = peeled / extent;
    unit *= extent;
  }
  for (Expr& rest : result.rest) rest = counts(rest) ? facts.simplify(rest) : rest;
  return std::ranges::any_of(result.rest, counts) ? std::nullopt : std::optional(result);
}

std::optional<IndexDigits> find_row_digits(const Gather& gather, const std::vector<Expr>& indices) {
  std::vector<Var> candidates = variables_in(indices);
  std::erase(candidates, gather.row);
  candidates.emplace_back();
  for (const Var& tile : candidates) {
    if (auto digits = find_digits(indices, tile, gather.row, tile_shape(gather.tile)[0], gather.facts)) return digits;
  }
  return std::nullopt;
}

void add_digits(std::vector<Expr>& indices, const std::vector<IndexDigit>& digits, const Expr& number) {
  int64_t unit = 1;
  for (const auto& [d, extent, step] : digits) {
    indices[d] = indices[d] + (d == digits.back().dimension ? number / unit : number / unit % extent) * step;
    unit *= extent;
  }
}

}  // namespace tw::gpu
