#include "frontend/npu/vector_ops.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "frontend/buffers.h"
#include "frontend/npu/elements.h"
#include "frontend/npu/rounding.h"
#include "frontend/scalars.h"
#include "support/arithmetic.h"

namespace tw::frontend {
namespace {

constexpr int64_t kBitsPerByte = 8;
constexpr int64_t kRepeatBytes = 256;

/// `x[0]` is the destination's old value.
using Formula = Expr (*)(const std::vector<Expr>& x);

struct Mapping {
  /// The scalar operation that it applies, if `formula` is null.
  std::string_view scalar;
  Formula formula = nullptr;
  bool needs_floats = false;
  /// It adds to the destination, which may be wider than the sources.
  bool accumulates = false;
};

Expr add_product(const std::vector<Expr>& x) { return x[0] + x[1] * x[2]; }
Expr relu_of(const std::vector<Expr>& x) { return maximum(x[1], cast(x[1]->dtype, integer(0))); }
Expr reciprocal_of(const std::vector<Expr>& x) { return make(Op::Div, {real(1, x[1]->dtype), x[1]}); }

Expr silu_of(const std::vector<Expr>& x) {
  const Expr wide = cast(promote(x[1]->dtype, DType::F32), x[1]);
  return make(Op::Div, {wide, real(1, wide->dtype) + make(Op::Exp, {make(Op::Neg, {wide})})});
}

const std::map<std::string_view, Mapping>& mappings() {
  static const std::map<std::string_view, Mapping> table = {
      {"add", {"+"}},
      {"sub", {"-"}},
      {"mul", {"*"}},
      {"div", {"/", nullptr, true}},
      {"max", {"max"}},
      {"min", {"min"}},
      {"abs", {"abs"}},
      {"bitwise_and", {"&"}},
      {"bitwise_or", {"|"}},
      {"bitwise_xor", {"^"}},
      {"bitwise_not", {"~"}},
      {"bitwise_lshift", {"<<"}},
      {"bitwise_rshift", {">>"}},
      {"exp", {"exp", nullptr, true}},
      {"ln", {"log", nullptr, true}},
      {"sqrt", {"sqrt", nullptr, true}},
      {"rsqrt", {"rsqrt", nullptr, true}},
      {"sigmoid", {"sigmoid", nullptr, true}},
      {"silu", {"", silu_of, true}},
      {"reciprocal", {"", reciprocal_of, true}},
      {"relu", {"", relu_of}},
      {"axpy", {"", add_product, false, true}},
      {"mul_add_dst", {"", add_product, false, true}},
  };
  return table;
}

void require_type(const Builder& builder, std::string_view what, const Buffer& model, const Buffer& operand) {
  if (model->dtype == operand->dtype) return;
  builder.fail("{} needs operands of one type, but '{}' is {} and '{}' is {}; convert with T.tile.cast", what,
               model->name, name_of(model->dtype), operand->name, name_of(operand->dtype));
}

/// A scalar operand, read once before anything is written; null for a tile.
Expr read_scalar(Builder& builder, std::string_view what, DType dtype, const TileOrScalar& operand) {
  const auto* tile = std::get_if<Selection>(&operand);
  if (tile != nullptr && tile->form != Selection::Form::Point) return {};
  const Value value = tile != nullptr ? load_element(builder, *tile) : std::get<Value>(operand);
  if (!is_float(dtype) && value.literal && *value.literal != std::trunc(*value.literal)) {
    builder.fail("{} works on {} here, which cannot hold {}", what, name_of(dtype), *value.literal);
  }
  return builder.snapshot("operand", read_as(builder, dtype, value));
}

/// `operands.front()` is the destination.
bool needs_stage(const Builder& builder, const std::vector<Elements>& operands) {
  return std::any_of(operands.begin() + 1, operands.end(),
                     [&](const Elements& source) { return may_clobber(builder, operands.front(), source); });
}

/// The bits of a mask: as its bytes, but for a last dimension that counts bits.
Elements read_mask(Builder& builder, std::string_view what, const Selection& mask, int64_t needed) {
  Selection in_bytes = mask;
  if (mask.buffer->dtype != DType::U8) {
    if (mask.form != Selection::Form::Whole) {
      builder.fail("{}: a slice of a mask must be uint8, but '{}' is {}", what, mask.buffer->name,
                   name_of(mask.buffer->dtype));
    }
    in_bytes = select_whole(view(builder, mask.buffer, mask.buffer->name + "_bits", DType::U8, std::nullopt));
  }
  Elements result = read_elements(builder, what, in_bytes, true);
  if (result.corner.empty() || result.size().value_or(0) * kBitsPerByte < needed) {
    builder.fail("{} needs a mask of {} bits, but '{}' spans {} bytes", what, needed, mask.buffer->name,
                 shape_text(result.extents));
  }
  result.corner.back() = result.corner.back() * kBitsPerByte;
  result.extents.back() = result.extents.back() * kBitsPerByte;
  return result;
}

int64_t masked_size(Builder& builder, std::string_view what, const std::vector<Elements>& operands) {
  return read_constant(builder, pure_value(common_size(builder, what, operands)), fmt::format("the size of {}", what));
}

std::vector<int64_t> constant_extents(Builder& builder, const Elements& operand) {
  std::vector<int64_t> extents;
  extents.reserve(operand.extents.size());
  for (const Expr& extent : operand.extents) {
    extents.push_back(read_constant(builder, pure_value(extent), "the length of a slice in T.tile.broadcast"));
  }
  return extents;
}

std::vector<int64_t> without_ones(std::vector<int64_t> extents) {
  std::erase(extents, 1);
  return extents;
}

/// Each shape, of the rank of `full`, that `part` may stand for: it has 1 where elements are repeated.
std::vector<std::vector<int64_t>> readings_of(std::vector<int64_t> part, const std::vector<int64_t>& full,
                                              std::optional<int> axis) {
  while (part.size() > full.size() && part.front() == 1) part.erase(part.begin());
  if (product(part) == 1 || (!axis && part.size() == full.size())) {
    part.resize(full.size(), 1);
    const bool fits = std::ranges::equal(part, full, [](int64_t a, int64_t b) { return a == 1 || a == b; });
    if (fits) return {part};
  }
  std::vector<std::vector<int64_t>> readings;
  const int rank = static_cast<int>(full.size());
  for (int repeated = 0; repeated < rank; ++repeated) {
    std::vector<int64_t> reading = full;
    reading[repeated] = 1;
    const bool chosen = !axis || *axis == repeated || *axis == repeated - rank;
    if (chosen && without_ones(reading) == without_ones(part) && std::ranges::count(readings, reading) == 0) {
      readings.push_back(reading);
    }
  }
  return readings;
}

}  // namespace

void tile_map(Builder& builder, const std::string& name, const Selection& destination,
              const std::vector<TileOrScalar>& operands) {
  const std::string what = "T.tile." + name;
  const Mapping& mapping = mappings().at(name);
  const DType dtype = destination.buffer->dtype;
  std::vector<Elements> tiles = {read_elements(builder, what, destination)};
  if (mapping.needs_floats && !is_float(dtype)) {
    builder.fail("{} needs floats, but '{}' is {}", what, destination.buffer->name, name_of(dtype));
  }
  const Expr scalar = operands.size() > 1 ? read_scalar(builder, what, dtype, operands.back()) : Expr();
  for (size_t k = 0; k + (scalar ? 1 : 0) < operands.size(); ++k) {
    const auto* source = std::get_if<Selection>(&operands[k]);
    if (source == nullptr) builder.fail("{} needs a tile as its first source, but got a scalar", what);
    const bool widens = mapping.accumulates && dtype == DType::F32 && is_float(source->buffer->dtype) &&
                        bits(source->buffer->dtype) == 16;
    if (!widens) require_type(builder, what, destination.buffer, source->buffer);
    tiles.push_back(read_elements(builder, what, *source));
  }
  const ElementLoop loop(builder, tiles, common_size(builder, what, tiles));
  std::vector<Expr> x;
  x.reserve(tiles.size() + 1);
  for (const Elements& tile : tiles) x.push_back(cast(dtype, loop.element(tile)));
  if (scalar) x.push_back(scalar);
  std::vector<Value> sources;
  std::transform(x.begin() + 1, x.end(), std::back_inserter(sources), pure_value);
  const Expr value = mapping.formula != nullptr ? mapping.formula(x)
                                                : frontend::apply(builder, std::string(mapping.scalar), sources).expr;
  loop.store(destination.buffer, loop.indices(tiles.front()), cast(dtype, value), needs_stage(builder, tiles));
}

void tile_cast(Builder& builder, const Selection& destination, const Selection& source, const std::string& mode,
               const std::optional<Value>& count) {
  constexpr std::string_view kWhat = "T.tile.cast";
  const std::vector tiles = {read_elements(builder, kWhat, destination, count.has_value()),
                             read_elements(builder, kWhat, source, count.has_value())};
  Expr size = count ? builder.snapshot("count", cast(DType::I32, read_index(builder, *count, "the count")))
                    : common_size(builder, kWhat, tiles);
  for (const Elements& tile : tiles) {
    const Expr room = common_size(builder, kWhat, {tile});
    if (as_int(size) && is_true(either(lt(size, 0), lt(room, size)))) {
      builder.fail("{}: the count is {}, but '{}' spans {}", kWhat, *as_int(size), tile.buffer->name,
                   shape_text(tile.extents));
    }
    if (count) size = minimum(size, room);
  }
  const ElementLoop loop(builder, tiles, size);
  // A count has no meaning where rows vary in length, which asking for a position refuses.
  if (count) std::ignore = loop.position();
  const Expr value = rounded_cast(builder, destination.buffer->dtype, loop.element(tiles[1]), mode);
  loop.store(destination.buffer, loop.indices(tiles[0]), value, needs_stage(builder, tiles));
}

void tile_gather(Builder& builder, const Selection& destination, const Selection& source, const Selection& offsets,
                 const Value& base) {
  constexpr std::string_view kWhat = "T.tile.gather";
  const std::vector tiles = {read_elements(builder, kWhat, destination), read_elements(builder, kWhat, offsets)};
  const Elements table = read_elements(builder, kWhat, source, true);
  require_type(builder, kWhat, destination.buffer, source.buffer);
  if (!is_integer(offsets.buffer->dtype) || bits(offsets.buffer->dtype) != 32) {
    builder.fail("{} takes its byte offsets as uint32, but '{}' is {}", kWhat, offsets.buffer->name,
                 name_of(offsets.buffer->dtype));
  }
  if (bits(source.buffer->dtype) < kBitsPerByte || table.corner.empty()) {
    builder.fail("{} counts in bytes, so it needs an array of whole bytes, which '{}' is not", kWhat,
                 source.buffer->name);
  }
  const int64_t width = bytes(source.buffer->dtype);
  const Expr start = builder.snapshot("base", cast(DType::I32, read_index(builder, base, "the base")));
  if (as_int(start).value_or(0) % width != 0) {
    builder.fail("{}: the base counts bytes, so it must be a multiple of {}, but got {}", kWhat, width, *as_int(start));
  }
  Buffer array = table.buffer;
  std::vector<Expr> indices = table.corner;
  if (!std::all_of(table.extents.begin(), table.extents.end() - 1, is_true)) {
    Expr first = integer(0);
    for (size_t axis = 0; axis < indices.size(); ++axis) first = first + indices[axis] * array->strides[axis];
    indices = {first};
    array =
        view(builder, array, array->name + "_flat", array->dtype, Sizes{integer_literal(product(tile_shape(array)))});
  }
  const ElementLoop loop(builder, tiles, common_size(builder, kWhat, tiles));
  indices.back() = indices.back() + (cast(DType::I32, loop.element(tiles[1])) + start) / width;
  const bool staged = root(destination.buffer) == root(source.buffer) || needs_stage(builder, tiles);
  loop.store(destination.buffer, loop.indices(tiles[0]), load(place(array, indices)), staged);
}

void tile_broadcast(Builder& builder, const Selection& destination, const Selection& source, std::optional<int> axis) {
  constexpr std::string_view kWhat = "T.tile.broadcast";
  const Elements to = read_elements(builder, kWhat, destination);
  const Elements from = read_elements(builder, kWhat, source);
  require_type(builder, kWhat, to.buffer, from.buffer);
  // The indices that pick a matrix from a stack are not among its dimensions.
  std::vector<int64_t> full = constant_extents(builder, to);
  while (full.size() > 2 && full.front() == 1 && destination.form != Selection::Form::Whole) full.erase(full.begin());
  const auto readings = readings_of(constant_extents(builder, from), full, axis);
  if (readings.size() != 1) {
    builder.fail("{} cannot tell how '{}', which spans {}, fills '{}', which spans {}; {}", kWhat, from.buffer->name,
                 shape_text(from.extents), to.buffer->name, shape_text(to.extents),
                 readings.empty() ? "they must agree but for the repeated dimension" : "give `axis`");
  }
  const ElementLoop loop(builder, {to}, integer(product(full)));
  const std::vector<Expr> target = loop.indices(to);
  std::vector<Expr> indices = from.corner;
  size_t next = 0;
  for (size_t k = 0; k < full.size(); ++k) {
    if (readings.front()[k] == 1) continue;
    while (is_int(from.extents[next], 1)) ++next;
    const size_t along = target.size() - full.size() + k;
    indices[next] = builder.facts().simplify(indices[next] + (target[along] - to.corner[along]));
    ++next;
  }
  loop.store(to.buffer, target, load(place(from.buffer, indices)), root(to.buffer) == root(from.buffer));
}

void tile_indices(Builder& builder, const Selection& destination, const Value& first) {
  constexpr std::string_view kWhat = "T.tile.createvecindex";
  const Elements to = read_elements(builder, kWhat, destination);
  const Expr start = read_scalar(builder, kWhat, to.buffer->dtype, first);
  const ElementLoop loop(builder, {to}, common_size(builder, kWhat, {to}));
  loop.store(to.buffer, loop.indices(to), cast(to.buffer->dtype, loop.position()) + start, false);
}

void tile_compare(Builder& builder, const Selection& mask, const Selection& a, const TileOrScalar& b,
                  const std::string& mode) {
  constexpr std::string_view kWhat = "T.tile.compare";
  static const std::map<std::string_view, std::string> relations = {{"EQ", "=="}, {"NE", "!="}, {"GT", ">"},
                                                                    {"GE", ">="}, {"LT", "<"},  {"LE", "<="}};
  const auto relation = relations.find(mode);
  if (relation == relations.end())
    builder.fail("{}: the mode must be EQ, NE, GT, GE, LT or LE, but got '{}'", kWhat, mode);
  std::vector tiles = {read_elements(builder, kWhat, a)};
  const Expr scalar = read_scalar(builder, kWhat, a.buffer->dtype, b);
  if (!scalar) {
    tiles.push_back(read_elements(builder, kWhat, std::get<Selection>(b)));
    require_type(builder, kWhat, a.buffer, tiles[1].buffer);
  }
  const int64_t size = masked_size(builder, kWhat, tiles);
  if (size % kBitsPerByte != 0) {
    builder.fail("{} writes whole bytes of one bit for each element, so it needs a multiple of 8, but got {}", kWhat,
                 size);
  }
  const bool staged =
      std::ranges::any_of(tiles, [&](const Elements& tile) { return root(tile.buffer) == root(mask.buffer); });
  tiles.push_back(read_mask(builder, kWhat, mask, size));
  const ElementLoop loop(builder, tiles, integer(size), kBitsPerByte);
  Expr byte;
  for (int64_t bit = 0; bit < kBitsPerByte; ++bit) {
    const std::vector sides = {pure_value(loop.element(tiles[0], bit)),
                               pure_value(scalar ? scalar : loop.element(tiles[1], bit))};
    const Expr truth = cast(DType::U8, frontend::apply(builder, relation->second, sides).expr);
    byte = bit == 0 ? truth : make(Op::BitOr, {byte, binary(Op::Shl, truth, bit)});
  }
  std::vector<Expr> indices = loop.indices(tiles.back());
  indices.back() = indices.back() / kBitsPerByte;
  loop.store(tiles.back().buffer, indices, byte, staged);
}

void tile_select(Builder& builder, const Selection& destination, const Selection& mask, const Selection& a,
                 const TileOrScalar& b, const std::string& mode) {
  constexpr std::string_view kWhat = "T.tile.select";
  const DType dtype = destination.buffer->dtype;
  std::vector tiles = {read_elements(builder, kWhat, destination), read_elements(builder, kWhat, a)};
  const Expr scalar = read_scalar(builder, kWhat, dtype, b);
  if (!scalar) tiles.push_back(read_elements(builder, kWhat, std::get<Selection>(b)));
  for (const Elements& tile : tiles) require_type(builder, kWhat, destination.buffer, tile.buffer);
  const bool repeats = !scalar && mode == "VSEL_CMPMASK_SPR";
  if (!repeats && mode != (scalar ? "VSEL_TENSOR_SCALAR_MODE" : "VSEL_TENSOR_TENSOR_MODE")) {
    builder.fail(
        "{}: the mode must be {}, but got '{}'", kWhat,
        scalar ? "VSEL_TENSOR_SCALAR_MODE for a scalar" : "VSEL_TENSOR_TENSOR_MODE or VSEL_CMPMASK_SPR for two tiles",
        mode);
  }
  const int64_t size = masked_size(builder, kWhat, tiles);
  const int64_t repeat = kRepeatBytes / bytes(dtype);
  const int64_t period = repeats && size > repeat ? repeat : 0;
  const bool staged = root(mask.buffer) == root(destination.buffer) || needs_stage(builder, tiles);
  tiles.push_back(read_mask(builder, kWhat, mask, period > 0 ? period : size));
  const ElementLoop loop(builder, tiles, integer(size), 1, period);
  std::vector<Expr> indices = loop.indices(tiles.back(), 0, period);
  const Expr bit = cast(DType::U8, indices.back() % kBitsPerByte);
  indices.back() = indices.back() / kBitsPerByte;
  const Expr chosen = ne(binary(Op::BitAnd, make(Op::Shr, {load(place(tiles.back().buffer, indices)), bit}), 1), 0);
  const Expr value = select(chosen, loop.element(tiles[1]), scalar ? scalar : loop.element(tiles[2]));
  loop.store(destination.buffer, loop.indices(tiles[0]), value, staged);
}

}  // namespace tw::frontend
