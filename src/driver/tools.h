#pragma once

#include <filesystem>
#include <string>
#include <vector>

// Running other programs. There is no shell, so each word reaches a program as it is.

namespace tw::driver {

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

struct ToolResult {
  /// The `errno` that kept it from starting, or 0.
  int start_error = 0;
  /// As from `waitpid`.
  int status = 0;
  /// Its standard error.
  std::string complaints;
};

/// Waits for it to end.
ToolResult run_tool(std::vector<std::string> command, const TemporaryFolder& work);

/// Runs a C compiler that links a library. Throws a `StorageError` if it is missing or fails.
void run_linker(const std::vector<std::string>& command, const TemporaryFolder& work);

}  // namespace tw::driver
