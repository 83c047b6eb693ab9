#include "store/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <memory>

#include "store/formats.h"

namespace tw::store {
namespace {

constexpr int64_t kNanoseconds = 1'000'000'000;
/// No live writer takes this long.
constexpr int64_t kDraftSeconds = 600;
constexpr int64_t kMaxEntryBytes = int64_t{1} << 30;

bool is_private(const struct stat& status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Whether `File::publish` gives an entry that name while it writes it.
bool is_draft_name(std::string_view name) {
  if (!name.starts_with('.') || !name.ends_with(".tmp")) return false;
  name.remove_prefix(1);
  name = name.substr(0, name.rfind('.'));
  return is_entry_name(name.substr(0, name.rfind('.')));
}

}  // namespace

Folder::Folder(const std::string& path) : folder_(path, O_RDONLY | O_DIRECTORY) {
  if (!is_private(folder_.status())) {
    throw UntrustedFolder(
        fmt::format("the cache folder '{}' is not used, because other users can write to it; make it yours alone "
                    "(chmod go-w), or set TILEWRIGHT_CACHE_DIR",
                    path));
  }
}

Folder Folder::create(const std::string& path) {
  // Opening the folder reports whatever goes wrong here.
  std::filesystem::path made;
  for (const auto& part : std::filesystem::path(path)) mkdir((made /= part).c_str(), S_IRWXU);
  return Folder(path);
}

std::string Folder::read(const std::string& name) const {
  const File file(folder_, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  const struct stat status = file.status();
  if (!S_ISREG(status.st_mode) || !is_private(status) || status.st_size > kMaxEntryBytes) {
    throw StorageError(fmt::format("'{}' is not an entry of this user's", file.path()));
  }
  Entry entry = decode_entry(file.read(0, status.st_size));
  if (entry.name != name) throw StorageError(fmt::format("'{}' holds another entry", file.path()));
  futimens(file.descriptor(), nullptr);
  return std::move(entry.value);
}

int64_t Folder::write(const std::string& name, std::string_view value) const {
  // There is no fsync: what a crash leaves half written fails its checksum.
  const std::string bytes = encode_entry(name, value);
  folder_.publish(name, bytes, S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);
  return static_cast<int64_t>(bytes.size());
}

std::vector<Folder::Item> Folder::list() const {
  const auto close = [](DIR* stream) { closedir(stream); };
  const std::unique_ptr<DIR, decltype(close)> stream(
      fdopendir(openat(folder_.descriptor(), ".", O_RDONLY | O_CLOEXEC)));
  if (!stream) throw StorageError(fmt::format("cannot list '{}'", folder_.path()));
  std::vector<Item> items;
  while (const dirent* found = readdir(stream.get())) {
    const bool is_draft = is_draft_name(found->d_name);
    if (!is_draft && !is_entry_name(found->d_name)) continue;
    struct stat status{};
    if (fstatat(folder_.descriptor(), found->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    if (!S_ISREG(status.st_mode)) continue;
    items.push_back(
        {found->d_name, status.st_size, status.st_mtim.tv_sec * kNanoseconds + status.st_mtim.tv_nsec, is_draft});
  }
  return items;
}

void Folder::remove(const Item& item) const {
  if (unlinkat(folder_.descriptor(), item.name.c_str(), 0) == 0 || errno == ENOENT) return;
  throw StorageError(
      fmt::format("cannot remove '{}/{}': {}", folder_.path(), item.name, std::generic_category().message(errno)));
}

std::vector<std::string> Folder::names() const {
  std::vector<std::string> names;
  for (Item& item : list()) {
    if (!item.is_draft) names.push_back(std::move(item.name));
  }
  std::ranges::sort(names);
  return names;
}

Usage Folder::usage() const {
  Usage usage;
  for (const Item& item : list()) {
    usage.entries += item.is_draft ? 0 : 1;
    usage.bytes += item.bytes;
  }
  return usage;
}

int64_t Folder::trim(int64_t limit) const {
  std::vector<Item> entries;
  int64_t bytes = 0;
  for (Item& item : list()) {
    if (!item.is_draft) {
      bytes += item.bytes;
      entries.push_back(std::move(item));
    } else if (item.used / kNanoseconds < std::time(nullptr) - kDraftSeconds) {
      remove(item);
    }
  }
  if (bytes <= limit) return bytes;
  std::ranges::sort(entries, {}, &Item::used);
  for (auto oldest = entries.begin(); bytes > limit - limit / 10; ++oldest) {
    remove(*oldest);
    bytes -= oldest->bytes;
  }
  return bytes;
}

void Folder::clear() const {
  for (const Item& item : list()) remove(item);
}

}  // namespace tw::store
