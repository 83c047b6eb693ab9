#include "jit/plugins/compile_errors.h"

#include <mutex>

#include "jit/jit_compiler.hpp"

namespace tilewright::jit {
namespace {

struct ErrorList {
  static constexpr size_t kKept = 64;

  std::mutex mutex;
  std::vector<JITCompileError> errors;
};

/// Never destroyed, since a compilation that was given up on may fail while the process exits.
ErrorList& error_list() {
  static auto* const list = new ErrorList;
  return *list;
}

}  // namespace

std::vector<JITCompileError> JITCompiler::GetCompileErrors() const {
  const std::lock_guard lock(error_list().mutex);
  return error_list().errors;
}

void JITCompiler::ClearCompileErrors() const {
  const std::lock_guard lock(error_list().mutex);
  error_list().errors.clear();
}

}  // namespace tilewright::jit

namespace tw::jit {

void record_compile_error(std::string message, std::string code, std::vector<std::string> options) {
  auto& [mutex, errors] = tilewright::jit::error_list();
  const std::lock_guard lock(mutex);
  if (errors.size() == tilewright::jit::ErrorList::kKept) errors.erase(errors.begin());
  errors.push_back({std::move(message), std::move(code), std::move(options), std::chrono::system_clock::now()});
}

}  // namespace tw::jit
