#include "runtime/artifact.h"

#include <concepts>
#include <tuple>

#include "support/records.h"

namespace tw::runtime {
namespace {

/// Raise it whenever the fields or an enumeration below change, and go on reading the older versions.
constexpr uint64_t kVersion = 1;

/// The format: each structure's fields, in the order in which they are stored. The bindings stop the build when a
/// field is added, which would otherwise be lost only on a cache hit.
struct ArtifactFormat {
  template <class T>
  static auto fields(T& x) {
    if constexpr (std::same_as<T, Formula>) {
      auto& [kind, dtype, value, operands, text] = x;
      return std::tie(kind, dtype, value, operands, text);
    } else if constexpr (std::same_as<T, ParameterSpec>) {
      auto& [name, dtype, is_tensor, shape, strides, touched, written] = x;
      return std::tie(name, dtype, is_tensor, shape, strides, touched, written);
    } else if constexpr (std::same_as<T, SymbolSpec>) {
      auto& [name, maximum, needed, best_multiple] = x;
      return std::tie(name, maximum, needed, best_multiple);
    } else if constexpr (std::same_as<T, Signature>) {
      auto& [name, memory, parameters, symbols] = x;
      return std::tie(name, memory, parameters, symbols);
    } else if constexpr (std::same_as<T, ScratchPlan>) {
      auto& [name, dtype, shape] = x;
      return std::tie(name, dtype, shape);
    } else if constexpr (std::same_as<T, TensorMapPlan>) {
      auto& [tensor, dtype, extents, strides, box, swizzle_bytes, walks] = x;
      return std::tie(tensor, dtype, extents, strides, box, swizzle_bytes, walks);
    } else if constexpr (std::same_as<T, PixelWalk>) {
      auto& [lower, upper, step] = x;
      return std::tie(lower, upper, step);
    } else if constexpr (std::same_as<T, KernelPlan>) {
      auto& [name, grid, threads, shared_bytes, cluster, persistent, cooperative, starts_early, tensor_maps] = x;
      return std::tie(name, grid, threads, shared_bytes, cluster, persistent, cooperative, starts_early, tensor_maps);
    } else if constexpr (std::same_as<T, LaunchPlan>) {
      auto& [scratch, kernels] = x;
      return std::tie(scratch, kernels);
    } else if constexpr (std::same_as<T, HostSymbol>) {
      auto& [name, workspace_bytes, has_grid_barriers] = x;
      return std::tie(name, workspace_bytes, has_grid_barriers);
    } else if constexpr (std::same_as<T, StoredNote>) {
      auto& [source_line, topic, text] = x;
      return std::tie(source_line, topic, text);
    } else {
      auto& [signature, plan, architecture, code, host_symbols, source, notes] = x;
      return std::tie(signature, plan, architecture, code, host_symbols, source, notes);
    }
  }

  static DType last_of(DType /*any*/) { return DType::F64; }
  static Memory last_of(Memory /*any*/) { return Memory::Cuda; }
  static Formula::Kind last_of(Formula::Kind /*any*/) { return Formula::Kind::ShiftRight; }
};

size_t operand_count(Formula::Kind kind) {
  if (kind == Formula::Kind::Constant || kind == Formula::Kind::Slot) return 0;
  if (kind == Formula::Kind::Cast) return 1;
  return kind == Formula::Kind::Select ? 3 : 2;
}

void validate(const std::vector<Formula>& formulas, size_t slots) {
  for (const Formula& formula : formulas) {
    require_stored(formula.operands.size() == operand_count(formula.kind), "a formula with the wrong operands");
    require_stored(formula.kind != Formula::Kind::Slot || static_cast<uint64_t>(formula.value) < slots,
                   "a formula that reads no argument");
    validate(formula.operands, slots);
  }
}

void validate(const KernelPlan& kernel, size_t slots, size_t tensors) {
  require_stored(!kernel.grid.empty() && kernel.grid.size() <= Grid().size(), "a grid of the wrong rank");
  require_stored(kernel.threads >= 0 && kernel.shared_bytes >= 0 && kernel.cluster >= 1, "a launch of a negative size");
  validate(kernel.grid, slots);
  for (const TensorMapPlan& map : kernel.tensor_maps) {
    const size_t rank = map.extents.size();
    const bool has_its_box =
        map.walks.empty() ? map.box.size() == rank : map.box.size() == 2 && map.walks.size() + 2 == rank;
    require_stored(map.tensor < tensors && map.strides.size() == rank && has_its_box, "a malformed tensor map");
    const int swizzle = map.swizzle_bytes;
    require_stored(rank >= 1 && rank <= kMaxTensorMapRank && !is_packed(map.dtype) &&
                       (swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128),
                   "a tensor map that no GPU takes");
    validate(map.extents, slots);
    validate(map.strides, slots);
  }
}

void validate(const Artifact& artifact) {
  const Signature& signature = artifact.signature;
  const LaunchPlan& plan = artifact.plan;
  const size_t slots = signature.parameters.size() + signature.symbols.size();
  for (const ParameterSpec& parameter : signature.parameters) {
    require_stored(parameter.strides.size() == parameter.shape.size(),
                   "a tensor whose shape and strides differ in rank");
    validate(parameter.shape, slots);
    validate(parameter.strides, slots);
  }
  for (size_t index = 0; index < signature.symbols.size(); ++index) {
    const int64_t multiple = signature.symbols[index].best_multiple;
    require_stored(multiple == 1 || (multiple > 1 && index < Conditions::kMaxSymbols),
                   "a symbol with an unusable multiple");
  }
  for (const ScratchPlan& scratch : plan.scratch) validate(scratch.shape, slots);
  for (const KernelPlan& kernel : plan.kernels) {
    validate(kernel, slots, signature.parameters.size() + plan.scratch.size());
  }
  require_stored(artifact.host_symbols.size() == (signature.memory == Memory::Host ? plan.kernels.size() : 0),
                 "code for other kernels than it launches");
  for (const HostSymbol& symbol : artifact.host_symbols)
    require_stored(symbol.workspace_bytes >= 0, "a negative workspace");
}

}  // namespace

std::string encode(const Artifact& artifact) {
  ByteWriter out;
  out.number(kVersion);
  write_record<ArtifactFormat>(out, artifact);
  return out.take();
}

Artifact decode_artifact(std::string_view bytes) {
  ByteReader in(bytes);
  require_stored(in.number() == kVersion, "a version of the format that this release does not know");
  Artifact artifact;
  read_record<ArtifactFormat>(in, artifact);
  require_stored(in.done(), "bytes after its end");
  validate(artifact);
  return artifact;
}

}  // namespace tw::runtime
