#pragma once

#include <string>

namespace tw::store {

/// The folder that the compiler's library was loaded from.
[[nodiscard]] const std::string& library_folder();

/// Bytes that tell one build of a shared library from another, and are the same on every machine: its segments' sizes
/// and its notes, which hold the linker's hash of it. The library is not loaded. Throws a `StorageError`.
[[nodiscard]] std::string build_id_of(const std::string& path);

/// The same for all of Tilewright's libraries, as they were when this process loaded them.
[[nodiscard]] const std::string& compiler_build();

}  // namespace tw::store
