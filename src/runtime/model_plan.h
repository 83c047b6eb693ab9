#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/signature.h"

namespace tw::runtime {

/// A compiled graph as plain data, which an exported library follows and `load_module` reads. It holds views.
struct ModelPlan {
  /// The arena, each temporary in it and each constant start on a multiple of this many bytes.
  static constexpr int64_t kAlignment = 256;

  enum class Role : uint8_t { Input, Constant, Temporary, Output };

  struct Slot {
    Role role = Role::Temporary;
    DType dtype = DType::F32;
    std::vector<int64_t> shape;
    std::string_view name;
    /// A temporary's place in the arena.
    int64_t offset = 0;
    /// A constant's elements.
    std::string_view data;
  };
  struct Step {
    size_t function = 0;
    /// The slot of each argument.
    std::vector<size_t> slots;
  };
  /// A parameter that became part of the constants, with a digest of its value.
  struct Folded {
    Slot parameter;
    std::string_view digest;
  };

  Memory memory = Memory::Host;
  int64_t arena_bytes = 0;
  /// The inputs come first, in order.
  std::vector<Slot> slots;
  /// Each in its stored form.
  std::vector<std::string_view> functions;
  std::vector<Step> steps;
  std::vector<size_t> outputs;
  std::vector<Folded> folded;

  /// The slots of the inputs, then those of the outputs.
  [[nodiscard]] std::vector<size_t> arguments() const;
  /// With a parameter for each of those.
  [[nodiscard]] Signature signature() const;
};

/// The serial form, which starts with a mark and its version. The file that holds it supplies the checksum.
[[nodiscard]] std::string encode(const ModelPlan& plan);
[[nodiscard]] bool is_model_plan(std::string_view bytes);
/// The result points into the bytes. Throws a `StorageError` unless they are from `encode`.
[[nodiscard]] ModelPlan decode_model_plan(std::string_view bytes);

}  // namespace tw::runtime
