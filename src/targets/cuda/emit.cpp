#include "targets/cuda/emit.h"

#include <algorithm>
#include <utility>

#include "support/arithmetic.h"
#include "targets/cuda/expressions.h"
#include "targets/cuda/instructions.h"
#include "targets/cuda/memory.h"
#include "targets/cuda/statements.h"
#include "targets/gpu/threads.h"

namespace tw::cuda {
namespace {

std::string declaration(Writer& writer, const Var& var) {
  return fmt::format("{} {}", c_type(var->dtype), writer.names.of(var));
}

/// Only a tensor that nothing writes is restricted. For one that threads write, the promise would let the CUDA compiler
/// move its accesses across barriers. In a kernel that starts early, the one before it may still be writing any tensor.
std::string declaration(Writer& writer, const Buffer& tensor) {
  const bool read_only = writer.function.assumptions.disjoint && !writer.kernel.launch.starts_early &&
                         !may_alias(writer.function, tensor, writer.written);
  return fmt::format("{}{}* {}{}", read_only ? "const " : "", c_type(tensor->dtype), read_only ? "__restrict__ " : "",
                     writer.names.of(tensor));
}

/// CUDA takes either bounds or a count of registers, so this is whichever allows fewer.
std::string register_limit(const Kernel& kernel, std::optional<int64_t> registers) {
  const int blocks = kernel.launch.blocks_per_multiprocessor;
  // Registers are given out to whole groups of four warps, in eights.
  const int64_t most = gpu::kRegisterFile / round_up(int64_t{kernel.threads} * blocks, gpu::kWarpGroup) / 8 * 8;
  if (registers && *registers <= most) return fmt::format("__maxnreg__({})", *registers);
  return fmt::format("__launch_bounds__({}, {})", kernel.threads, blocks);
}

std::string signature(Writer& writer, const Options& options) {
  const Kernel& kernel = writer.kernel;
  std::string parameters;
  const auto add = [&](const std::string& parameter) {
    parameters += (parameters.empty() ? "\n    " : ",\n    ") + parameter;
  };
  for (size_t i = 0; i < kernel.launch.tensor_maps.size(); ++i) {
    add("const __grid_constant__ tw_TensorMap " + tensor_map_name(static_cast<int64_t>(i)));
  }
  for (const Parameter& parameter : writer.function.parameters) {
    add(std::visit([&](const auto& item) { return declaration(writer, item); }, parameter));
  }
  for (const Buffer& tensor : writer.function.scratch) add(declaration(writer, tensor));
  for (const Var& symbol : writer.function.symbols) add(declaration(writer, symbol));
  const std::string cluster =
      kernel.launch.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", kernel.launch.cluster) : "";
  return fmt::format("extern \"C\" __global__ void {}{} {}({})", register_limit(kernel, options.plan.registers),
                     cluster, kernel.name, parameters);
}

void write_indices(Writer& writer) {
  const Kernel& kernel = writer.kernel;
  for (size_t axis = 0; axis < kernel.block_vars.size(); ++axis) {
    writer.line("const {} = blockIdx.{};", declaration(writer, kernel.block_vars[axis]), "xyz"[axis]);
  }
  if (kernel.launch.launched_blocks)
    writer.line("const {} = gridDim.x;", declaration(writer, kernel.launch.launched_blocks));
  writer.line("const {} = threadIdx.x;", declaration(writer, kernel.thread));
  // This settles the bounds checks of unrolled loops, which the launch bounds alone do not.
  writer.line("__builtin_assume({0} >= 0 && {0} < {1});", writer.names.of(kernel.thread), kernel.threads);
}

/// Declares what the body has turned out to use.
void write_prologue(Writer& writer) {
  if (writer.uses_warp)
    writer.line("const {} = __shfl_sync(~0u, threadIdx.x / 32, 0);", declaration(writer, writer.warp));
  const bool uses_address = writer.uses_shared_address || writer.uses_descriptor_base;
  if (!uses_address && writer.shared_pointers.empty()) return;
  writer.line("extern __shared__ __align__(1024) u8 tw_shared[];");
  if (uses_address) writer.line("const u32 tw_shared_address = __cvta_generic_to_shared(tw_shared);");
  if (writer.uses_descriptor_base) writer.line("const u32 tw_descriptor_base = (tw_shared_address & 0x3ffff) >> 4;");
  for (const Buffer& buffer : writer.shared_pointers) {
    writer.line("{0}* const {1} = ({0}*)(tw_shared + {2});", c_type(buffer->dtype), writer.names.of(buffer),
                shared_offset(writer, buffer));
  }
}

std::string emit_kernel(Unit& unit, const Function& function, const Kernel& kernel, const Options& options) {
  Writer writer(unit, function, kernel);
  const std::string head = signature(writer, options);
  write_indices(writer);
  const std::string indices = std::exchange(writer.text, "");
  write_body(writer);
  const std::string body = std::exchange(writer.text, "");
  write_prologue(writer);
  return fmt::format("\n{} {{\n{}{}\n{}}}\n", head, indices, writer.text, body);
}

std::string imported_sources(const Function& function) {
  if (!imports_source(function)) return "";
  std::string text = "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n#include <cuda_fp8.h>\n\n";
  std::unordered_set<std::string_view> seen = {""};
  for (const Kernel& kernel : function.kernels) {
    if (seen.insert(kernel.imported_source).second) text += kernel.imported_source + "\n\n";
  }
  return text;
}

}  // namespace

std::string emit(const Function& function, const gpu::Device& device, const Options& options) {
  Unit unit(device, options.fast_math);
  std::string kernels;
  bool has_tensor_maps = false;
  for (const Kernel& kernel : function.kernels) {
    kernels += emit_kernel(unit, function, kernel, options);
    has_tensor_maps = has_tensor_maps || !kernel.launch.tensor_maps.empty();
  }
  // The namespace keeps the aliases apart from the user's own.
  return fmt::format("{}namespace tilewright {{\n\n{}{}{}\n}}  // namespace tilewright\n", imported_sources(function),
                     unit.definitions(),
                     has_tensor_maps ? "\nstruct __align__(64) tw_TensorMap { u64 opaque[16]; };\n" : "", kernels);
}

}  // namespace tw::cuda
