#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>

// Files, by descriptor. Every failure is a `StorageError` that names the file.

namespace tw {

class File {
 public:
  /// As `open`.
  File(const std::string& path, int flags, mode_t mode = 0);
  /// As `openat`.
  File(const File& folder, const std::string& name, int flags, mode_t mode = 0);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] struct stat status() const;
  /// Fewer bytes only where the file ends.
  [[nodiscard]] std::string read(int64_t offset, int64_t count) const;
  [[nodiscard]] std::string read_all() const { return read(0, status().st_size); }

  /// Puts a file in this folder. It is written as `.NAME.RANDOM.tmp` and then renamed, so others see all of it or none.
  void publish(const std::string& name, std::string_view bytes, mode_t mode) const;

 private:
  void write(std::string_view bytes) const;
  [[noreturn]] void fail(std::string_view action) const;

  std::string path_;
  int descriptor_;
};

/// Publishes a file, and makes its folder if need be.
void write_file(const std::string& path, std::string_view bytes, mode_t mode = 0666);

}  // namespace tw
