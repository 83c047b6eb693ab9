#include "targets/ascend/calls.h"

#include <algorithm>

#include "support/error.h"

namespace tw::ascend {

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::I8:
      return "int8_t";
    case DType::Bool:
    case DType::U8:
      return "uint8_t";
    case DType::I16:
      return "int16_t";
    case DType::U16:
      return "uint16_t";
    case DType::I32:
      return "int32_t";
    case DType::U32:
      return "uint32_t";
    case DType::I64:
      return "int64_t";
    case DType::U64:
      return "uint64_t";
    case DType::F16:
      return "half";
    case DType::BF16:
      return "bfloat16_t";
    case DType::TF32:
    case DType::F32:
      return "float";
    default:
      internal_error(fmt::format("Ascend C has no {}", name_of(dtype)));
  }
}

PipeArgument value(Expr scalar_or_place) { return {"", {std::move(scalar_or_place)}}; }

PipeArgument value(int64_t number) { return value(integer(number)); }

PipeArgument start_of(const Region& region) { return value(place(region.buffer, region.corner)); }

PipeArgument named(std::string name) { return {std::move(name), {}}; }

PipeArgument structure(std::string name, std::vector<Expr> values) { return {std::move(name), std::move(values)}; }

// The name becomes "Type;field;field;field = constant", and the values go to the bare fields in order.
PipeArgument with_fields(const std::string& name, const std::vector<std::pair<std::string, Expr>>& values,
                         const std::vector<std::pair<std::string, std::string>>& constants) {
  PipeArgument argument{name, {}};
  for (const auto& [field, scalar] : values) {
    argument.name += ";" + field;
    argument.values.push_back(scalar);
  }
  for (const auto& [field, text] : constants) argument.name += fmt::format(";{} = {}", field, text);
  return argument;
}

Stmt pipe_call(Pipe pipe, std::string function, std::vector<PipeArgument> arguments, std::vector<Region> reads,
               std::vector<Region> writes, const Span& span) {
  return make_stmt(PipeCall{pipe, std::move(function), std::move(arguments), std::move(reads), std::move(writes)},
                   span);
}

Region cell_of(const Expr& place) {
  const size_t rank = place->buffer->shape.size();
  return {place->buffer, indices_of(place), std::vector<int64_t>(rank, 1), std::vector<Expr>(rank)};
}

Buffer make_tile_in(Bank bank, std::string name, DType dtype, const std::vector<int64_t>& shape, const Span& span) {
  return in_bank(make_tile(std::move(name), dtype, Scope::Shared, shape, span), bank);
}

Bank bank_of(const Buffer& buffer) {
  const Buffer& owner = root(buffer);
  const bool is_tile = owner->scope == Scope::Shared || owner->scope == Scope::Fragment;
  return owner->bank == Bank::Any && is_tile ? Bank::Unified : owner->bank;
}

int64_t footprint(const Buffer& tile) {
  const std::vector<int64_t> shape = tile_shape(tile);
  int64_t last = 0;
  int64_t elements = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    const int64_t stride = as_int(tile->strides[d]).value_or(0);
    last += (shape[d] - 1) * stride;
    elements = std::max(elements, shape[d] * stride);
  }
  return bytes(tile->dtype, std::max(elements, last + 1));
}

}  // namespace tw::ascend
