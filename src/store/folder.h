#pragma once

#include <string>
#include <vector>

#include "support/error.h"
#include "support/files.h"

namespace tw::store {

/// Another user could have put code in the folder.
class UntrustedFolder : public StorageError {
 public:
  using StorageError::StorageError;
};

struct Usage {
  int64_t entries = 0;
  int64_t bytes = 0;
};

/// The cache's folder, held open so that it cannot be swapped once it has been checked. Any number of processes may use
/// it at once, without locks. Files whose names are not ours are never touched. Failures are `StorageError`s.
class Folder {
 public:
  /// Throws `UntrustedFolder` unless only this user, or root, can write to it.
  explicit Folder(const std::string& path);
  /// Makes the folder, for this user alone, if it is missing.
  static Folder create(const std::string& path);

  /// Counts as a use. Throws if the entry is missing, damaged or writable by others.
  [[nodiscard]] std::string read(const std::string& name) const;
  /// Returns the size of the file.
  [[nodiscard]] int64_t write(const std::string& name, std::string_view value) const;

  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] Usage usage() const;
  /// If there are more than `limit` bytes, removes the entries that were used longest ago until a tenth of it is free.
  /// Also removes what killed writers left. Returns the bytes that remain.
  [[nodiscard]] int64_t trim(int64_t limit) const;
  void clear() const;

 private:
  struct Item {
    std::string name;
    int64_t bytes = 0;
    /// In nanoseconds.
    int64_t used = 0;
    /// It has not been published.
    bool is_draft = false;
  };

  [[nodiscard]] std::vector<Item> list() const;
  void remove(const Item& item) const;

  File folder_;
};

}  // namespace tw::store
