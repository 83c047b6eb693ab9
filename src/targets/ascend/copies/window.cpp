#include "targets/ascend/copies/window.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/ascend/calls.h"
#include "targets/ascend/copies/tiles.h"

namespace tw::ascend {
namespace {

/// `limit - corner`, clamped to a box of that extent.
Expr clamped_distance(const Expr& corner, const Expr& limit, int64_t extent, const Facts& facts) {
  const Expr exact = cast(DType::I64, limit) - cast(DType::I64, corner);
  if (facts.proves(le(extent, exact))) return integer(extent);
  if (facts.proves(le(exact, 0))) return integer(0);
  const Interval range = facts.range(exact);
  const bool narrow = range.low >= INT32_MIN && range.high <= INT32_MAX;
  const Expr distance = narrow ? cast(DType::I32, limit) - cast(DType::I32, corner) : exact;
  return facts.simplify(cast(DType::I32, maximum(minimum(distance, extent), 0)));
}

/// Vector instructions fill elements of 16 or 32 bits. Others are filled as such words, where whole words are meant.
std::optional<Block> fill_as_words(const Region& region, Window window, const Expr& element, const Facts& facts,
                                   const Span& span) {
  const Buffer& tile = region.buffer;
  const int64_t size = bytes(tile->dtype);
  const std::vector<size_t> dimensions = squeezed_dimensions(region);
  if (size == 2 || size == 4 || dimensions.empty() || !is_int(tile->strides[dimensions.back()], 1)) return std::nullopt;
  Expr word;
  if (size == 1) {
    word = cast(DType::U16, cast(DType::U8, element)) * 0x101;
  } else if (is_int(element, 0) || is_int(element, -1)) {
    word = cast(DType::I32, element);
  } else {
    return std::nullopt;
  }
  const int64_t word_size = bytes(word->dtype);
  const auto in_words = [&](const Expr& elements) { return facts.simplify(ceil_div(elements * size, word_size)); };
  const auto is_even = [&](const Expr& elements) { return facts.divides(word_size, elements * size); };
  OffsetRange& run = window.ranges.back();
  const bool may_round_up =
      is_int(run.end, region.extents[dimensions.back()]) && ends_in_padding(region, dimensions.back(), facts);
  const Expr start = corner_offset(region);
  if (!is_even(start) || !is_even(run.begin) || (!is_even(run.end) && !may_round_up)) return std::nullopt;
  if (!std::all_of(dimensions.begin(), dimensions.end() - 1, [&](size_t d) { return is_even(tile->strides[d]); })) {
    return std::nullopt;
  }
  run = {in_words(run.begin), in_words(run.end)};
  const Expr length = integer(ceil_div(footprint(root(tile)), word_size));
  const Buffer words = make_view(tile, tile->name + "_words", word->dtype, {length});
  const auto store = [&](const Offsets& at) {
    Expr index = in_words(start) + at.back();
    for (size_t d = 0; d + 1 < at.size(); ++d) index = index + at[d] * in_words(tile->strides[dimensions[d]]);
    return Store{place(words, {index}), word};
  };
  return store_over(window, store, facts, span);
}

}  // namespace

Window Window::of(const Region& region, const Facts& facts) {
  Window window{{}, boolean(true)};
  for (size_t d = 0; d < region.extents.size(); ++d) {
    const Expr& corner = region.corner[d];
    const Expr& size = region.buffer->shape[d];
    const Expr& end = region.ends[d];
    const int64_t extent = region.extents[d];
    if (extent == 1) {
      window.present = both(window.present, both(le(0, corner), lt(corner, size)));
      if (end) window.present = both(window.present, lt(corner, end));
      continue;
    }
    Expr last = clamped_distance(corner, size, extent, facts);
    if (end) last = facts.simplify(minimum(last, clamped_distance(corner, end, extent, facts)));
    window.ranges.push_back({clamped_distance(corner, integer(0), extent, facts), last});
  }
  window.present = facts.simplify(window.present);
  return window;
}

Window Window::intersect(const Window& other, const Facts& facts) const {
  Window common{{}, facts.simplify(both(present, other.present))};
  for (size_t d = 0; d < ranges.size(); ++d) {
    common.ranges.push_back({facts.simplify(maximum(ranges[d].begin, other.ranges[d].begin)),
                             facts.simplify(minimum(ranges[d].end, other.ranges[d].end))});
  }
  return common;
}

bool Window::contains(const Window& other, const Facts& facts) const {
  Facts inside = facts;
  inside.assume(other.present);
  for (size_t d = 0; d < ranges.size(); ++d) {
    const OffsetRange& theirs = other.ranges[d];
    if (!inside.proves(both(le(ranges[d].begin, theirs.begin), le(theirs.end, ranges[d].end)))) return false;
  }
  return inside.proves(present);
}

Window Window::in_variables(Block& out, Facts& facts, const Span& span) const {
  const auto define = [&](const char* name, const Expr& bound) {
    if (bound->args.empty()) return bound;
    Var var = make_var(name);
    out.push_back(make_stmt(Let{var, bound}, span));
    facts.step_over(out.back());
    return var;
  };
  Window result = *this;
  for (OffsetRange& range : result.ranges) range = {define("begin", range.begin), define("end", range.end)};
  return result;
}

Expr Window::is_occupied(const Facts& facts) const {
  Expr occupied = present;
  for (const OffsetRange& range : ranges) occupied = both(occupied, lt(range.begin, range.end));
  return facts.simplify(occupied);
}

std::vector<size_t> squeezed_dimensions(const Region& region) {
  std::vector<size_t> dimensions;
  for (size_t d = 0; d < region.extents.size(); ++d) {
    if (region.extents[d] != 1) dimensions.push_back(d);
  }
  return dimensions;
}

Expr element_at(const Region& region, const Offsets& offsets) {
  return place(region.buffer, indices_of(region.at_squeezed(offsets)));
}

Region part_of(const Region& region, const Offsets& offsets, const std::vector<int64_t>& extents) {
  Region part = region;
  size_t next = 0;
  for (const size_t d : squeezed_dimensions(region)) {
    part.corner[d] = region.corner[d] + offsets[next];
    part.extents[d] = extents[next++];
  }
  return part;
}

Block store_over(const Window& window, const std::function<Store(const Offsets&)>& store, const Facts& facts,
                 const Span& span) {
  const Expr occupied = window.is_occupied(facts);
  if (is_false(occupied)) return {};
  Parallel loop;
  Offsets at;
  for (const OffsetRange& range : window.ranges) {
    const Expr count = facts.simplify(range.end - range.begin);
    at.push_back(range.begin);
    if (is_int(count, 1)) continue;
    loop.vars.push_back(make_var(fmt::format("i{}", loop.vars.size())));
    loop.extents.push_back(count);
    at.back() = range.begin + loop.vars.back();
  }
  if (loop.vars.empty()) loop = {{make_var("i0")}, {integer(1)}, {}};
  const Store made = store(at);
  loop.body = {make_stmt(Store{facts.simplify(made.place), facts.simplify(made.value)}, span)};
  return branch_on(occupied, {make_stmt(std::move(loop), span)}, {}, span);
}

Block fill_window(const Region& region, const Window& window, const Expr& element, const Facts& facts,
                  const Span& span) {
  if (std::optional<Block> words = fill_as_words(region, window, element, facts, span)) return *words;
  return store_over(window, [&](const Offsets& at) { return Store{element_at(region, at), element}; }, facts, span);
}

Block fill_around(const Region& region, const Window& outer, const Window& inner, const Expr& element,
                  const Facts& facts, const Span& span) {
  Block result;
  // The sides overlap at the corners, which leaves each of them with just one extent that varies.
  for (size_t d = 0; d < outer.ranges.size(); ++d) {
    for (const OffsetRange& range : {OffsetRange{outer.ranges[d].begin, inner.ranges[d].begin},
                                     OffsetRange{inner.ranges[d].end, outer.ranges[d].end}}) {
      Window side{outer.ranges, boolean(true)};
      side.ranges[d] = range;
      append(result, fill_window(region, side, element, facts, span));
    }
  }
  return result;
}

bool ends_in_padding(const Region& region, std::optional<size_t> dimension, const Facts& facts) {
  const Buffer& tile = region.buffer;
  if (tile->owner && footprint(tile) < footprint(tile->owner)) return false;
  for (size_t d = 0; d < region.extents.size(); ++d) {
    const bool spare = d == dimension
                           ? facts.proves(eq(region.corner[d] + region.extents[d], tile->shape[d]))
                           : is_int(tile->shape[d], 1) || facts.divides(block_elements(tile->dtype), tile->strides[d]);
    if (!spare) return false;
  }
  return true;
}

}  // namespace tw::ascend
