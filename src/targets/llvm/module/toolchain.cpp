// This keeps to LLVM's C interface, which is stable across versions and quick to compile.

#include "targets/llvm/toolchain.h"

#include <dlfcn.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/Core.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Linker.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <type_traits>

#include "support/error.h"
#include "targets/llvm/module/faults.h"
#include "targets/llvm/module/features.h"

namespace tw::llvm {
namespace {

// Vectors and unrolling are explicit by now, so LLVM has only to promote locals, tidy up and hoist.
// `indvars` is left out because its time grows faster than the square of the number of loops.
constexpr const char* kPipeline =
    "function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(loop-rotate,licm),"
    "simplifycfg)";

/// LLVM's time grows faster than a function's size, so in a long program each outermost loop becomes a function.
std::string cpu_pipeline(const std::string& source) {
  constexpr size_t kLongSource = 1500 << 10;
  const std::string outlining = "function(sroa,simplifycfg,loop-simplify),loop-extract,";
  return source.size() > kLongSource ? outlining + kPipeline : kPipeline;
}

// Code for a GPU leaves unrolling and inlining to LLVM.
constexpr const char* kGpuPipeline = "default<O2>";

template <class Handle, class Result>
auto own(Handle handle, Result (*dispose)(Handle)) {
  return std::unique_ptr<std::remove_pointer_t<Handle>, Result (*)(Handle)>(handle, dispose);
}

std::string take(char* message) { return message != nullptr ? own(message, LLVMDisposeMessage).get() : ""; }

[[noreturn]] void fail(const std::string& reason) { internal_error("LLVM failed: " + reason); }

void check(LLVMErrorRef error) {
  if (error != nullptr) fail(own(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get());
}

/// Runs a call that returns true, with a message, if it fails.
template <class Call>
void check_message(const Call& call) {
  char* message = nullptr;
  const bool failed = call(&message) != 0;
  const std::string text = take(message);
  if (failed) fail(text);
}

void collect_error(LLVMDiagnosticInfoRef diagnostic, void* errors) {
  if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError) return;
  *static_cast<std::string*>(errors) += take(LLVMGetDiagInfoDescription(diagnostic));
}

LLVMMemoryBufferRef copy_to_buffer(const std::string& bytes) {
  return LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.data(), bytes.size(), "tilewright");
}

/// Reads a user's module, and refuses one whose functions do not fit the calls in `module`.
LLVMModuleRef read_imported(LLVMModuleRef module, const std::string& text) {
  LLVMModuleRef library = nullptr;
  char* why = nullptr;
  if (LLVMParseIRInContext(LLVMGetModuleContext(module), copy_to_buffer(text), &library, &why) != 0 ||
      LLVMVerifyModule(library, LLVMReturnStatusAction, &why) != 0) {
    refuse({}, "the imported LLVM IR is not valid: {}", take(why));
  }
  take(why);
  for (LLVMValueRef f = LLVMGetFirstFunction(library); f != nullptr; f = LLVMGetNextFunction(f)) {
    size_t length = 0;
    const char* name = LLVMGetValueName2(f, &length);
    if (LLVMIsDeclaration(f) == 0 || LLVMGetIntrinsicID(f) != 0 || dlsym(RTLD_DEFAULT, name) != nullptr) continue;
    refuse({}, "the imported LLVM IR declares '{}', which neither it nor the C library defines", name);
  }
  for (LLVMValueRef f = LLVMGetFirstFunction(module); f != nullptr; f = LLVMGetNextFunction(f)) {
    size_t length = 0;
    const char* name = LLVMGetValueName2(f, &length);
    LLVMValueRef own = LLVMGetNamedFunction(library, name);
    if (own == nullptr) continue;
    for (LLVMUseRef use = LLVMGetFirstUse(f); use != nullptr; use = LLVMGetNextUse(use)) {
      LLVMValueRef call = LLVMIsACallInst(LLVMGetUser(use));
      if (call == nullptr || LLVMGetCalledFunctionType(call) == LLVMGlobalGetValueType(own)) continue;
      refuse({}, "the imported function '{}' is `{}`, but is called as `{}`", name,
             take(LLVMPrintTypeToString(LLVMGlobalGetValueType(own))),
             take(LLVMPrintTypeToString(LLVMGetCalledFunctionType(call))));
    }
  }
  return library;
}

/// True if it fails. Only the functions that the module calls are read.
bool link_library(LLVMModuleRef module, const std::string& code) {
  LLVMModuleRef library = nullptr;
  if (code.starts_with(';')) {
    library = read_imported(module, code);
  } else if (LLVMGetBitcodeModuleInContext2(LLVMGetModuleContext(module), copy_to_buffer(code), &library) != 0) {
    return true;
  }
  for (LLVMValueRef f = LLVMGetFirstFunction(library); f != nullptr; f = LLVMGetNextFunction(f)) {
    if (LLVMIsDeclaration(f) == 0 && LLVMGetLinkage(f) == LLVMExternalLinkage)
      LLVMSetLinkage(f, LLVMLinkOnceODRLinkage);
  }
  return LLVMLinkModules2(module, library) != 0;
}

std::string compile_in(LLVMContextRef context, const std::string& source, const Machine& machine,
                       const std::string& library) {
  std::string errors;
  LLVMContextSetDiagnosticHandler(context, collect_error, &errors);
  LLVMModuleRef module = nullptr;  // The context owns it.
  check_message([&](char** why) { return LLVMParseIRInContext(context, copy_to_buffer(source), &module, why); });
  check_message([&](char** why) { return LLVMVerifyModule(module, LLVMReturnStatusAction, why); });

  LLVMTargetRef target = nullptr;
  check_message([&](char** why) { return LLVMGetTargetFromTriple(machine.triple.c_str(), &target, why); });
  // The same object file is loaded here and linked into exported libraries.
  const auto generator =
      own(LLVMCreateTargetMachine(target, machine.triple.c_str(), machine.cpu.c_str(), machine.features.c_str(),
                                  LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall),
          LLVMDisposeTargetMachine);
  LLVMSetModuleDataLayout(module, own(LLVMCreateTargetDataLayout(generator.get()), LLVMDisposeTargetData).get());
  if (!library.empty() && link_library(module, library)) fail(errors);
  const auto options = own(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  check(LLVMRunPasses(module, machine.is_gpu() ? kGpuPipeline : cpu_pipeline(source).c_str(), generator.get(),
                      options.get()));
  avoid_faults(module, machine);

  LLVMMemoryBufferRef buffer = nullptr;
  check_message([&](char** why) {
    return LLVMTargetMachineEmitToMemoryBuffer(generator.get(), module,
                                               machine.is_nvptx() ? LLVMAssemblyFile : LLVMObjectFile, why, &buffer);
  });
  const auto object = own(buffer, LLVMDisposeMemoryBuffer);
  if (!errors.empty()) fail(errors);
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

#define TW_REGISTER(name)             \
  LLVMInitialize##name##TargetInfo(); \
  LLVMInitialize##name##Target();     \
  LLVMInitialize##name##TargetMC();   \
  LLVMInitialize##name##AsmPrinter()

void register_back_ends() {
#ifdef TILEWRIGHT_CROSS
  TW_REGISTER(AArch64);
  TW_REGISTER(NVPTX);
  TW_REGISTER(AMDGPU);
#else
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
#endif
}

/// LLVM cleans nothing up while a fatal error unwinds it, so objects that it has abandoned may still point into their
/// context. That context is leaked on purpose.
thread_local bool met_fatal_error = false;

void dispose_unless_abandoned(LLVMContextRef context) {
  if (!met_fatal_error) LLVMContextDispose(context);
}

class LinkedToolchain final : public Toolchain {
 public:
  LinkedToolchain() {
    // LLVM ends the process if this handler returns. Its code has unwind tables, so an exception gets through.
    LLVMInstallFatalErrorHandler([](const char* reason) {
      met_fatal_error = true;
      fail(reason);
    });
    register_back_ends();
  }

  [[nodiscard]] Machine host() const override {
    return {take(LLVMGetDefaultTargetTriple()), take(LLVMGetHostCPUName()), take(LLVMGetHostCPUFeatures())};
  }

  [[nodiscard]] Machine with_implied_features(const Machine& machine) const override {
    return {machine.triple, machine.cpu, implied_features(machine)};
  }

  [[nodiscard]] std::string compile(const std::string& source, const Machine& machine,
                                    const std::string& library) const override {
    met_fatal_error = false;
    return compile_in(own(LLVMContextCreate(), dispose_unless_abandoned).get(), source, machine, library);
  }

  [[nodiscard]] LoadedCode load(const std::string& object, const std::vector<std::string>& symbols) const override {
    LLVMOrcLLJITRef jit = nullptr;
    check(LLVMOrcCreateLLJIT(&jit, nullptr));
    LoadedCode code{{}, {jit, [](LLVMOrcLLJITRef dead) { LLVMConsumeError(LLVMOrcDisposeLLJIT(dead)); }}};
    check(LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), copy_to_buffer(object)));
    for (const std::string& symbol : symbols) {
      LLVMOrcExecutorAddress address = 0;
      check(LLVMOrcLLJITLookup(jit, &address, symbol.c_str()));
      code.addresses.push_back(reinterpret_cast<void*>(address));
    }
    return code;
  }
};

}  // namespace
}  // namespace tw::llvm

const tw::llvm::Toolchain* tilewright_llvm_toolchain() {
  static const tw::llvm::LinkedToolchain toolchain;
  return &toolchain;
}
