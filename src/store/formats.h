#pragma once

#include <string>
#include <string_view>
#include <vector>

// The cache's two kinds of file. Each is eight bytes that name the kind, a version, the contents, and the BLAKE2b-256
// digest of all those. The readers take any bytes, and throw a `StorageError` unless they are such a file.

namespace tw::store {

/// 32 bytes of BLAKE2b.
[[nodiscard]] std::string digest_of(std::string_view bytes);

/// The name is stored too, so that a file under another name is not mistaken for that entry.
struct Entry {
  std::string name;
  std::string value;
};

/// A kind of 1 to 32 lower-case letters, "-", 64 hexadecimal digits and ".twc".
[[nodiscard]] bool is_entry_name(std::string_view name);
[[nodiscard]] std::string entry_name(std::string_view kind, std::string_view digest);

[[nodiscard]] std::string encode_entry(std::string_view name, std::string_view value);
[[nodiscard]] Entry decode_entry(std::string_view bytes);

/// A bundle is a whole cache in one file.
[[nodiscard]] std::string encode_bundle(const std::vector<Entry>& entries);
[[nodiscard]] std::vector<Entry> decode_bundle(std::string_view bytes);
/// Refuses, from the first `kHeadBytes` alone, a file that is no bundle.
void check_bundle_head(std::string_view head);
constexpr int kHeadBytes = 16;

}  // namespace tw::store
