#include "targets/cpu/compile.h"

#include "support/error.h"
#include "targets/cpu/passes.h"
#include "targets/llvm/emit.h"
#include "targets/llvm/toolchain.h"

namespace tw::cpu {

Compiled compile(const Function& function, Context& context, const std::string& arch) {
  const llvm::Machine machine = llvm::Machine::host(arch);
  context.note(function.span, "target",
               fmt::format("{}, with {} vector registers of {} bytes", machine.cpu, machine.vector_registers(),
                           machine.vector_bytes()));
  Compiled compiled{.function = lower(function, machine, context)};
  llvm::Module module = llvm::emit(compiled.function, machine);

  std::vector<std::string> symbols;
  symbols.reserve(module.kernels.size());
  for (const llvm::EmittedKernel& kernel : module.kernels) symbols.push_back(kernel.symbol);
  const llvm::Toolchain& toolchain = llvm::toolchain();
  const llvm::LoadedCode code = toolchain.load(toolchain.compile(module.source, machine), symbols);

  for (size_t i = 0; i < module.kernels.size(); ++i) {
    compiled.kernels.push_back({reinterpret_cast<runtime::HostEntry>(code.addresses[i]),
                                module.kernels[i].workspace_bytes, module.kernels[i].has_grid_barriers});
  }
  compiled.code = code.owner;
  compiled.source = std::move(module.source);
  return compiled;
}

}  // namespace tw::cpu
