#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// What all stored formats are made of: numbers of eight little-endian bytes, and text after its length.

namespace tw {

class ByteWriter {
 public:
  void number(uint64_t value);
  void text(std::string_view value);

  [[nodiscard]] std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

/// Throws a `StorageError` rather than read past the end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  uint64_t number();
  /// A view of the bytes that were given.
  std::string_view text() { return take(number()); }

  [[nodiscard]] bool done() const { return rest_.empty(); }

 private:
  std::string_view take(uint64_t count);

  std::string_view rest_;
};

}  // namespace tw
