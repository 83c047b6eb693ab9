#include "store/build_id.h"

#include <fcntl.h>
#include <link.h>

#include <cstring>
#include <filesystem>

#include "support/error.h"
#include "support/files.h"
#include "support/library.h"

namespace tw::store {
namespace {

constexpr uint64_t kMaxNoteBytes = 4096;

template <class T>
T read_as(const File& file, uint64_t offset) {
  const std::string bytes = file.read(offset, sizeof(T));
  if (bytes.size() != sizeof(T)) throw StorageError(fmt::format("'{}' is not a shared library", file.path()));
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

std::string read_compiler_build() {
  std::string build;
  for (const char* name :
       {"libtilewright.so", "libtilewright_runtime.so", "libtilewright_llvm.so", "libtilewright_llvm_cross.so"}) {
    try {
      build += build_id_of(library_folder() + "/" + name);
    } catch (const StorageError&) {
      // An installation may leave out LLVM.
      build += name;
    }
  }
  return build;
}

// Read at load: after an upgrade on disk, a running process must not store its code under the new release's name.
[[maybe_unused]] const std::string& build_at_load = compiler_build();

}  // namespace

const std::string& library_folder() {
  static const std::string folder =
      std::filesystem::absolute(file_holding(reinterpret_cast<void*>(&read_compiler_build))).parent_path();
  return folder;
}

std::string build_id_of(const std::string& path) {
  const File file(path, O_RDONLY);
  const auto header = read_as<ElfW(Ehdr)>(file, 0);
  std::string id;
  for (size_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = read_as<ElfW(Phdr)>(file, header.e_phoff + index * header.e_phentsize);
    id += fmt::format("{} ", segment.p_memsz);
    if (segment.p_type == PT_NOTE) id += file.read(segment.p_offset, std::min(segment.p_filesz, kMaxNoteBytes));
  }
  return id;
}

const std::string& compiler_build() {
  static const std::string build = read_compiler_build();
  return build;
}

}  // namespace tw::store
