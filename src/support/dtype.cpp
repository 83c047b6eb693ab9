#include "support/dtype.h"

#include <array>

#include "support/arithmetic.h"

namespace tw {
namespace {

enum class Kind : uint8_t { Bool, Signed, Unsigned, Float };

struct Description {
  std::string_view name;
  int bits;
  Kind kind;
};

/// In the order of `DType`.
constexpr auto kDescriptions = std::to_array<Description>({
    {"bool", 8, Kind::Bool},           {"int4", 4, Kind::Signed},       {"uint4", 4, Kind::Unsigned},
    {"int8", 8, Kind::Signed},         {"uint8", 8, Kind::Unsigned},    {"int16", 16, Kind::Signed},
    {"uint16", 16, Kind::Unsigned},    {"int32", 32, Kind::Signed},     {"uint32", 32, Kind::Unsigned},
    {"int64", 64, Kind::Signed},       {"uint64", 64, Kind::Unsigned},  {"float4_e2m1fn", 4, Kind::Float},
    {"float8_e4m3fn", 8, Kind::Float}, {"float8_e5m2", 8, Kind::Float}, {"float16", 16, Kind::Float},
    {"bfloat16", 16, Kind::Float},     {"tfloat32", 32, Kind::Float},   {"float32", 32, Kind::Float},
    {"float64", 64, Kind::Float},
});
static_assert(kDescriptions.size() == static_cast<size_t>(DType::F64) + 1);

const Description& describe(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)]; }

}  // namespace

int bits(DType dtype) { return describe(dtype).bits; }

int64_t bytes(DType dtype, int64_t count) {
  return bits(dtype) < 8 ? ceil_div(count, 8 / bits(dtype)) : count * (bits(dtype) / 8);
}

bool is_float(DType dtype) { return describe(dtype).kind == Kind::Float; }

bool is_integer(DType dtype) { return is_signed_integer(dtype) || describe(dtype).kind == Kind::Unsigned; }

bool is_signed_integer(DType dtype) { return describe(dtype).kind == Kind::Signed; }

std::string_view name_of(DType dtype) { return describe(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t index = 0; index < kDescriptions.size(); ++index) {
    if (kDescriptions[index].name == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

}  // namespace tw
