#pragma once

#include <array>
#include <filesystem>

#include "driver/compiled_function.h"
#include "driver/tools.h"
#include "runtime/artifact.h"

// Modules in files. Each function is a record: a mark, then the length and bytes of an entry in the cache's format,
// which has a version and a checksum. Records lie in a section of their own, which linkers keep and join. So object
// files, libraries and archives are all read alike, and reading one runs none of its code.

namespace tw::te {

/// A function as machine code, which needs no compiler. Any number of threads may launch it at once.
class StoredFunction {
 public:
  /// Refuses a simulated function, which has no machine code.
  explicit StoredFunction(const driver::CompiledFunction& function);
  /// Takes what `driver::portable_variants` gives.
  explicit StoredFunction(std::array<runtime::Artifact, 2> variants) : variants_(std::move(variants)) {}
  /// Takes any bytes, and throws a `StorageError` unless they are from `encode`.
  explicit StoredFunction(std::string_view bytes);

  [[nodiscard]] std::string encode() const;
  [[nodiscard]] const runtime::Signature& signature() const { return variants_[0].signature; }
  [[nodiscard]] const std::array<runtime::Artifact, 2>& variants() const { return variants_; }
  /// Requires: the call is finished. `stream` is a `CUstream`, which only CUDA code uses.
  void launch(runtime::Call& call, void* stream) const;

 private:
  /// For the best conditions, then for any.
  std::array<runtime::Artifact, 2> variants_;
  mutable std::once_flag loading_;
  mutable std::array<std::unique_ptr<runtime::Executable>, 2> executables_;
};

/// Each is from `StoredFunction::encode`, or is a model's plan.
using Records = std::vector<std::string>;

/// Writes assembly for any processor that holds the records, and gives its path. With a `symbol`, that names the first
/// record's bytes, and SYMBOL_size their number.
[[nodiscard]] std::string write_assembly(const Records& records, const driver::TemporaryFolder& work,
                                         const std::string& symbol = "");

/// `compiler` is the command of a C compiler, here and below.
void save_object(const Records& records, const std::filesystem::path& path, std::vector<std::string> compiler);

/// A shared library of the records. If there is an `entry`, C programs can call it too, as `driver::export_library`
/// describes.
void save_library(const Records& records, const driver::CompiledFunction* entry, const std::filesystem::path& path,
                  std::vector<std::string> compiler);

/// Links object files into a shared library.
void link_objects(const std::vector<std::string>& inputs, const std::filesystem::path& path,
                  std::vector<std::string> compiler);

/// The records in a file of any kind, in order. Throws a `StorageError` if one is damaged.
[[nodiscard]] Records read_records(const std::filesystem::path& path);

}  // namespace tw::te
