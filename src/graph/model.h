#pragma once

#include "graph/node.h"
#include "runtime/model_plan.h"
#include "te/module/stored.h"

namespace tw::graph {

/// A tensor in memory.
struct Slot {
  using Role = runtime::ModelPlan::Role;

  Role role = Role::Temporary;
  Type type;
  /// Of an input.
  std::string name;
  /// Of a constant, on the host.
  te::Array data;
};

using Step = runtime::ModelPlan::Step;

/// What a model remembers of a parameter that became part of its constants.
struct Folded {
  Type type;
  std::string digest;

  bool operator==(const Folded&) const = default;
};
/// Requires: it is on the host, here and below.
[[nodiscard]] Folded remembered(const te::Array& value);
[[nodiscard]] std::string_view bytes_of(const te::Array& array);

/// A compiled graph.
struct Model {
  using Function = std::variant<std::shared_ptr<driver::CompiledFunction>, std::shared_ptr<te::StoredFunction>>;

  runtime::Memory memory = runtime::Memory::Host;
  /// The inputs come first, in order.
  std::vector<Slot> slots;
  std::vector<Function> functions;
  std::vector<Step> steps;
  std::vector<size_t> outputs;
  std::map<std::string, Folded> folded;
};

/// Optimises and compiles a graph. The parameters that `bound` names become those constants, and the others are the
/// inputs. From `level` 1 it fuses, and from 2 it also folds batch norms and constants, and chooses layouts.
/// From 3 a CPU may use Winograd's convolution.
[[nodiscard]] Model build(const Values& parameters, const Values& outputs,
                          const std::map<std::string, te::Array>& bound, const driver::Target& target,
                          const driver::Settings& settings, int level);

/// Compiles a graph as it is. Requires: `inputs` has all its variables.
[[nodiscard]] Model compile(const Values& inputs, const Values& outputs, const driver::Target& target,
                            const driver::Settings& settings, bool fuse);

/// Where the temporaries lie. Two share memory only if no step needs both.
struct Arena {
  int64_t size = 0;
  /// For each slot.
  std::vector<int64_t> offsets;
};
[[nodiscard]] Arena plan_memory(const Model& model);

/// Writes a shared library with the machine code and the constants, and its header, as `driver::export_library` does.
void export_library(const Model& model, const std::filesystem::path& path, std::vector<std::string> compiler);
/// Nothing if the file holds no model. Throws a `StorageError` if it is damaged.
[[nodiscard]] std::optional<Model> load(const std::filesystem::path& path);

/// Runs `work` on each index in as many threads as there are cores, and throws the failure with the lowest index.
void for_each_in_threads(size_t count, const std::function<void(size_t)>& work);

}  // namespace tw::graph
