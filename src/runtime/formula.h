#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/dtype.h"

namespace tw::runtime {

/// Whether the integer or Bool type holds the value.
bool fits(DType dtype, int64_t value);

/// An integer that is worked out at each call, such as a dynamic size or the extent of a grid.
/// It reads the call's slots: the bits of each parameter, then the value of each symbol.
struct Formula {
  enum class Kind : uint8_t {
    Constant,
    Slot,
    Cast,
    Select,
    Add,
    Sub,
    Mul,
    FloorDiv,
    FloorMod,
    TruncDiv,
    TruncMod,
    Min,
    Max,
    Equal,
    Less,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
  };

  Kind kind = Kind::Constant;
  DType dtype = DType::I64;
  /// The constant, or the slot's index.
  int64_t value = 0;
  std::vector<Formula> operands;
  /// As the user would write it. Only the outermost formula has any.
  std::string text;

  /// Nothing if a step divides by zero or leaves its type. A kernel that repeats the step would wrap round, so a result
  /// in wider arithmetic would not be the one that it sees.
  [[nodiscard]] std::optional<int64_t> try_evaluate(std::span<const uint64_t> slots) const;
  /// Throws an `ArgumentError` in those cases.
  [[nodiscard]] int64_t evaluate(std::span<const uint64_t> slots) const;

  [[nodiscard]] bool reads(size_t slot) const;
  /// Whether it is `a + b * slot`, for `a` and `b` that do not read that slot.
  [[nodiscard]] bool is_linear_in(size_t slot) const;
};

}  // namespace tw::runtime
