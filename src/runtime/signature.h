#pragma once

#include <string>
#include <vector>

#include "runtime/formula.h"

namespace tw::runtime {

struct ParameterSpec {
  std::string name;
  DType dtype = DType::F32;
  bool is_tensor = false;
  /// In elements, as the program sees them.
  std::vector<Formula> shape;
  std::vector<Formula> strides;
  /// The program accesses it, so it cannot be left out.
  bool touched = false;
  bool written = false;
};

/// A size or stride that each call binds from its tensors.
struct SymbolSpec {
  std::string name;
  int64_t maximum = 0;
  /// The program needs its value.
  bool needed = false;
  /// The best code assumes that it is a positive multiple of this; 1 if it assumes nothing.
  int64_t best_multiple = 1;
};

enum class Memory : uint8_t { Host, Cuda };

/// What a kernel takes. All its variants share one.
struct Signature {
  std::string name;
  Memory memory = Memory::Host;
  std::vector<ParameterSpec> parameters;
  std::vector<SymbolSpec> symbols;
};

/// What a call offers the compiler beyond its signature. Each distinct value gets a variant of the code.
struct Conditions {
  static constexpr int kAlignment = 16;
  /// Later symbols have no `best_multiple`.
  static constexpr size_t kMaxSymbols = 64;

  /// Every touched tensor starts on a multiple of `kAlignment` bytes, and none is empty.
  bool aligned = true;
  /// No written tensor overlaps another.
  bool disjoint = true;
  /// A bit for each symbol that is not a positive multiple of its `best_multiple`.
  uint64_t ragged_symbols = 0;

  auto operator<=>(const Conditions&) const = default;
};

}  // namespace tw::runtime
