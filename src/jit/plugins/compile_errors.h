#pragma once

#include <string>
#include <vector>

namespace tw::jit {

/// Adds to what `JITCompiler::GetCompileErrors` lists. Any thread may call it.
void record_compile_error(std::string message, std::string code = {}, std::vector<std::string> options = {});

}  // namespace tw::jit
