#pragma once

#include <cstddef>
#include <string>

#include "util/status_code.hpp"

namespace tilewright::jit {

/// The process's compiled kernels and tuning choices, in memory and in the cache's folder. Any thread may use it.
class JITCache {
 public:
  static JITCache& Instance();

  /// Deletes Tilewright's entries from the folder, and no other file. Each wrapper compiles again at its next call.
  StatusCode Clear();
  /// Writes the folder's entries as one file.
  StatusCode SaveToFile(const std::string& path) const;
  /// Adds the entries of such a file. They are code that will run, so load only a file that you trust. A damaged one
  /// gives `CACHE_CORRUPTED`, and nothing is taken from it.
  StatusCode LoadFromFile(const std::string& path);

  // Of the folder. They give nothing if there is none that can be used.
  std::string GetDirectory() const;
  std::size_t GetEntryCount() const;
  std::size_t GetSizeInBytes() const;

 private:
  JITCache() = default;
};

}  // namespace tilewright::jit
