#include "support/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>

#include "support/error.h"

namespace tw {

File::File(const std::string& path, int flags, mode_t mode)
    : path_(path), descriptor_(open(path.c_str(), flags | O_CLOEXEC, mode)) {
  if (descriptor_ < 0) fail("open");
}

File::File(const File& folder, const std::string& name, int flags, mode_t mode)
    : path_(folder.path_ + "/" + name), descriptor_(openat(folder.descriptor_, name.c_str(), flags | O_CLOEXEC, mode)) {
  if (descriptor_ < 0) fail("open");
}

File::~File() { close(descriptor_); }

void File::fail(std::string_view action) const {
  throw StorageError(fmt::format("cannot {} '{}': {}", action, path_, std::generic_category().message(errno)));
}

struct stat File::status() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail("examine");
  return status;
}

std::string File::read(int64_t offset, int64_t count) const {
  std::string bytes(count, '\0');
  int64_t filled = 0;
  while (filled < count) {
    const ssize_t step = TEMP_FAILURE_RETRY(pread(descriptor_, bytes.data() + filled, count - filled, offset + filled));
    if (step < 0) fail("read");
    if (step == 0) break;
    filled += step;
  }
  bytes.resize(filled);
  return bytes;
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t step = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (step < 0) fail("write");
    bytes.remove_prefix(step);
  }
}

void File::publish(const std::string& name, std::string_view bytes, mode_t mode) const {
  const std::string draft_name = fmt::format(".{}.{:08x}.tmp", name, std::random_device()());
  File draft(*this, draft_name, O_WRONLY | O_CREAT | O_EXCL, mode);
  draft.path_ = path_ + "/" + name;
  try {
    draft.write(bytes);
    if (renameat(descriptor_, draft_name.c_str(), descriptor_, name.c_str()) != 0) draft.fail("replace");
  } catch (const StorageError&) {
    unlinkat(descriptor_, draft_name.c_str(), 0);
    throw;
  }
}

void write_file(const std::string& path, std::string_view bytes, mode_t mode) {
  std::error_code reported_by_open;
  // A rename would replace a link or a device, where a write goes through it.
  std::filesystem::path whole = weakly_canonical(std::filesystem::path(".") / path, reported_by_open);
  if (reported_by_open) whole = std::filesystem::path(".") / path;
  if (const auto found = status(whole, reported_by_open); exists(found) && !is_regular_file(found)) {
    throw StorageError(fmt::format("cannot write '{}': it is not an ordinary file", path));
  }
  create_directories(whole.parent_path(), reported_by_open);
  File(whole.parent_path(), O_PATH | O_DIRECTORY).publish(whole.filename(), bytes, mode);
}

}  // namespace tw
