#include "targets/llvm/toolchain.h"

#include "support/library.h"

namespace tw::llvm {

const Toolchain& toolchain() {
  static const Library module("libtilewright_llvm.so", "cannot load the CPU back end");
  static const Toolchain* const loaded = module.find<const Toolchain*()>("tilewright_llvm_toolchain")();
  return *loaded;
}

}  // namespace tw::llvm
