#include "targets/cpu/compile.h"

#include "support/error.h"
#include "targets/cpu/passes.h"
#include "targets/llvm/emit.h"
#include "targets/llvm/intrinsics.h"
#include "targets/llvm/toolchain.h"

namespace tw::cpu {
namespace {

std::string library_of(const Function& function) {
  std::string_view library;
  for (const Kernel& kernel : function.kernels) {
    const std::string_view own = llvm::imported_ir(kernel);
    if (own.empty()) continue;
    if (!library.empty() && library != own)
      refuse(kernel.span, "stages import different LLVM IR; give them all one module");
    library = own;
  }
  return std::string(library);
}

}  // namespace

Compiled compile(const Function& function, Context& context, const std::string& arch) {
  const llvm::Machine machine = llvm::Machine::named(arch);
  context.note(function.span, "target",
               fmt::format("{}, with {} vector registers of {} bytes", machine.cpu, machine.vector_registers(),
                           machine.vector_bytes()));
  Compiled compiled{.function = lower(function, machine, context)};
  llvm::Module module = llvm::emit(compiled.function, machine);
  compiled.object = llvm::toolchain(machine).compile(module.source, machine, library_of(function));
  compiled.symbols = std::move(module.kernels);
  compiled.source = std::move(module.source);
  return compiled;
}

Loaded load(const std::string& object, const std::vector<runtime::HostSymbol>& symbols) {
  std::vector<std::string> names;
  names.reserve(symbols.size());
  for (const runtime::HostSymbol& symbol : symbols) names.push_back(symbol.name);
  const llvm::LoadedCode code = llvm::toolchain().load(object, names);
  Loaded loaded{.code = code.owner};
  for (size_t i = 0; i < symbols.size(); ++i) {
    loaded.kernels.push_back(symbols[i].at(reinterpret_cast<runtime::HostEntry>(code.addresses[i])));
  }
  return loaded;
}

}  // namespace tw::cpu
