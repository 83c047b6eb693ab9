#pragma once

#include <memory>
#include <string>
#include <vector>

#include "targets/llvm/machine.h"

namespace tw::llvm {

struct LoadedCode {
  std::vector<void*> addresses;
  /// The code lives as long as this does.
  std::shared_ptr<void> owner;
};

/// All that is asked of LLVM itself. Only text and bytes cross this interface, so no other file needs LLVM's headers.
/// Any thread may call it.
class Toolchain {
 public:
  virtual ~Toolchain() = default;

  [[nodiscard]] virtual Machine host() const = 0;
  /// Lists all that the processor's name and the given features imply. A name that LLVM lacks is a `CompileError`.
  [[nodiscard]] virtual Machine with_implied_features(const Machine& machine) const = 0;
  /// Optimises LLVM IR and gives an object file, or PTX. It takes the functions that it calls from `library`, which is
  /// bitcode, text that starts with a comment, or empty. LLVM's complaints become an `InternalError`.
  [[nodiscard]] virtual std::string compile(const std::string& source, const Machine& machine,
                                            const std::string& library = {}) const = 0;
  /// Links an object file into this process, and looks up `symbols`.
  [[nodiscard]] virtual LoadedCode load(const std::string& object, const std::vector<std::string>& symbols) const = 0;
};

/// Loads the module that holds LLVM on first use. Throws a `DeviceError` if it is missing.
const Toolchain& toolchain();
/// The same for the module that compiles for `machine`. Only this processor's own can load code.
const Toolchain& toolchain(const Machine& machine);

}  // namespace tw::llvm

/// The module's one entry point.
extern "C" const tw::llvm::Toolchain* tilewright_llvm_toolchain();
