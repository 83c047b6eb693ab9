#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/context.h"
#include "runtime/host_code.h"

namespace tw::cpu {

struct Compiled {
  /// At `Level::Thread`, with the same parameters, scratch tensors, symbols, kernels and grids.
  Function function;
  /// An object file, and each kernel's entry in it.
  std::string object;
  std::vector<runtime::HostSymbol> symbols;
  /// LLVM IR, before optimisation.
  std::string source;
};

/// Takes a function at `Level::Tile` to machine code.
/// `arch` names the processor, as for `llvm::Machine::named`.
[[nodiscard]] Compiled compile(const Function& function, Context& context, const std::string& arch = {});

struct Loaded {
  /// One for each symbol.
  std::vector<runtime::HostKernel> kernels;
  /// Keeps the kernels' machine code alive.
  std::shared_ptr<void> code;
};

/// Links an object file into this process.
[[nodiscard]] Loaded load(const std::string& object, const std::vector<runtime::HostSymbol>& symbols);

}  // namespace tw::cpu
