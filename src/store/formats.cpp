#include "store/formats.h"

#include <blake2.h>

#include "support/bytes.h"
#include "support/error.h"

namespace tw::store {
namespace {

constexpr uint64_t kVersion = 1;
constexpr size_t kDigestBytes = 32;
constexpr size_t kMaxKindLetters = 32;
constexpr std::string_view kSuffix = ".twc";

constexpr std::string_view kEntryMark = "TW-ENTRY";
constexpr std::string_view kBundleMark = "TW-CACHE";

std::string seal(std::string_view mark, std::string_view contents) {
  ByteWriter version;
  version.number(kVersion);
  std::string bytes = std::string(mark) + version.take();
  bytes += contents;
  bytes += digest_of(bytes);
  return bytes;
}

void check_head(std::string_view mark, std::string_view bytes) {
  if (!bytes.starts_with(mark)) throw StorageError("it is another kind of file");
  if (const uint64_t version = ByteReader(bytes.substr(mark.size())).number(); version != kVersion) {
    throw StorageError(fmt::format("its format has version {}, but this release reads only {}", version, kVersion));
  }
}

ByteReader unseal(std::string_view mark, std::string_view bytes) {
  check_head(mark, bytes);
  if (bytes.size() < kHeadBytes + kDigestBytes) throw StorageError("it ends too soon");
  const std::string_view covered = bytes.substr(0, bytes.size() - kDigestBytes);
  if (!bytes.ends_with(digest_of(covered))) throw StorageError("it is damaged: its checksum does not match");
  return ByteReader(covered.substr(kHeadBytes));
}

Entry read_entry(ByteReader& in) {
  Entry entry{std::string(in.text()), std::string(in.text())};
  if (!is_entry_name(entry.name)) throw StorageError("it has an entry with a malformed name");
  return entry;
}

}  // namespace

std::string digest_of(std::string_view bytes) {
  // The library picks its code for this processor at the first call, which must not race with another.
  [[maybe_unused]] static const int started = [] {
    uint8_t digest = 0;
    return blake2b(&digest, "", nullptr, 1, 0, 0);
  }();
  std::string digest(kDigestBytes, '\0');
  const int status = blake2b(reinterpret_cast<uint8_t*>(digest.data()), bytes.empty() ? "" : bytes.data(), nullptr,
                             kDigestBytes, bytes.size(), 0);
  ensure(status == 0, "hashing failed");
  return digest;
}

bool is_entry_name(std::string_view name) {
  const size_t dash = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz");
  if (dash == 0 || dash > kMaxKindLetters || name[dash] != '-') return false;
  const size_t dot = name.find_first_not_of("0123456789abcdef", dash + 1);
  return dot == dash + 1 + 2 * kDigestBytes && name.substr(dot) == kSuffix;
}

std::string entry_name(std::string_view kind, std::string_view digest) {
  std::string name = std::string(kind) + '-';
  for (const char byte : digest) name += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return name.append(kSuffix);
}

std::string encode_entry(std::string_view name, std::string_view value) {
  ByteWriter out;
  out.text(name);
  out.text(value);
  return seal(kEntryMark, out.take());
}

Entry decode_entry(std::string_view bytes) {
  ByteReader in = unseal(kEntryMark, bytes);
  Entry entry = read_entry(in);
  if (!in.done()) throw StorageError("it has bytes after its end");
  return entry;
}

std::string encode_bundle(const std::vector<Entry>& entries) {
  ByteWriter out;
  for (const Entry& entry : entries) {
    out.text(entry.name);
    out.text(entry.value);
  }
  return seal(kBundleMark, out.take());
}

std::vector<Entry> decode_bundle(std::string_view bytes) {
  ByteReader in = unseal(kBundleMark, bytes);
  std::vector<Entry> entries;
  while (!in.done()) entries.push_back(read_entry(in));
  return entries;
}

void check_bundle_head(std::string_view head) { check_head(kBundleMark, head); }

}  // namespace tw::store
