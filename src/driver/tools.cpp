#include "driver/tools.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "support/error.h"
#include "support/files.h"

namespace tw::driver {

namespace fs = std::filesystem;

TemporaryFolder::TemporaryFolder() {
  std::error_code reported_by_mkdtemp;
  std::string pattern = fs::absolute(fs::temp_directory_path(reported_by_mkdtemp) / "tilewright-XXXXXX");
  if (mkdtemp(pattern.data()) == nullptr) {
    throw StorageError(fmt::format("cannot make '{}': {}", pattern, std::generic_category().message(errno)));
  }
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

ToolResult run_tool(std::vector<std::string> command, const TemporaryFolder& work) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  const File log(work / "log", O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, log.descriptor(), STDERR_FILENO);
  pid_t child = 0;
  ToolResult result{.start_error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ)};
  posix_spawn_file_actions_destroy(&actions);
  if (result.start_error != 0) return result;
  TEMP_FAILURE_RETRY(waitpid(child, &result.status, 0));
  result.complaints = log.read_all();
  return result;
}

void run_linker(const std::vector<std::string>& command, const TemporaryFolder& work) {
  const ToolResult result = run_tool(command, work);
  if (result.start_error != 0) {
    throw StorageError(fmt::format("exporting needs a C compiler, but '{}' cannot be run: {}; install gcc, or set CC",
                                   command[0], std::generic_category().message(result.start_error)));
  }
  if (result.status != 0) {
    throw StorageError(fmt::format("'{}' could not link the library:\n{}", command[0], result.complaints));
  }
}

}  // namespace tw::driver
