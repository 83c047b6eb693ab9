#include "support/bytes.h"

#include <bit>
#include <cstring>

#include "support/error.h"

namespace tw {

static_assert(std::endian::native == std::endian::little);

void ByteWriter::number(uint64_t value) { bytes_.append(reinterpret_cast<const char*>(&value), sizeof value); }

void ByteWriter::text(std::string_view value) {
  number(value.size());
  bytes_ += value;
}

uint64_t ByteReader::number() {
  uint64_t value = 0;
  std::memcpy(&value, take(sizeof value).data(), sizeof value);
  return value;
}

std::string_view ByteReader::take(uint64_t count) {
  if (count > rest_.size()) throw StorageError("it ends too soon");
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

}  // namespace tw
