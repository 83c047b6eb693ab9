#include "jit/plugins/ptx_entry.h"

#include <algorithm>
#include <charconv>

#include "jit/failure.h"
#include "support/join.h"

namespace tw::jit {
namespace {

/// Words, directives with their dots, and single marks; no comments or strings.
class PtxTokens {
 public:
  explicit PtxTokens(std::string_view text) : rest_(text) {}

  /// Empty at the end.
  std::string_view next() {
    while (skip(" ", "") || skip("\t", "") || skip("\r", "") || skip("\n", "") || skip("//", "\n") ||
           skip("/*", "*/") || skip("\"", "\"")) {
    }
    const size_t length =
        rest_.empty() || (rest_[0] != '.' && !in_word(rest_[0]))
            ? 1
            : static_cast<size_t>(std::find_if_not(rest_.begin() + 1, rest_.end(), in_word) - rest_.begin());
    const std::string_view token = rest_.substr(0, length);
    rest_.remove_prefix(token.size());
    return token;
  }

 private:
  static bool in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$'; }

  bool skip(std::string_view opening, std::string_view closing) {
    if (!rest_.starts_with(opening)) return false;
    const size_t end = rest_.find(closing, opening.size());
    rest_.remove_prefix(end == std::string_view::npos ? rest_.size() : end + closing.size());
    return true;
  }

  std::string_view rest_;
};

/// Reads a type such as ".u64", and ignores other tokens.
void read_ptx_type(std::string_view token, PtxParameter& parameter) {
  using enum PtxParameter::Kind;
  int bits = 0;
  if (token.size() < 3 || token[0] != '.') return;
  if (std::from_chars(token.data() + 2, token.data() + token.size(), bits).ec != std::errc()) return;
  if (bits != 8 && bits != 16 && bits != 32 && bits != 64) return;
  parameter = {token[1] == 'f' ? Real : (token[1] == 'b' ? Bits : Integer), bits};
}

std::vector<PtxEntry> entries_of(std::string_view ptx) {
  std::vector<PtxEntry> entries;
  PtxTokens tokens(ptx);
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token != ".entry") continue;
    PtxEntry entry{std::string(tokens.next())};
    for (token = tokens.next(); !token.empty() && token != "{" && token != ";"; token = tokens.next()) {
      if (token == ".param") entry.parameters.emplace_back();
      if (entry.parameters.empty()) continue;
      read_ptx_type(token, entry.parameters.back());
      if (token == "[") entry.parameters.back() = {};
    }
    if (token == "{") entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace

PtxEntry find_ptx_entry(std::string_view ptx, const std::string& name) {
  std::vector<PtxEntry> entries = entries_of(ptx);
  if (const auto exact = std::ranges::find(entries, name, &PtxEntry::symbol); exact != entries.end()) return *exact;

  const std::string symbols =
      entries.empty() ? "none" : join(entries, ", ", [](const PtxEntry& entry) { return entry.symbol; });
  const std::string mangled = name.empty() ? "" : fmt::format("_Z{}{}", name.size(), name);
  std::erase_if(entries, [&](const PtxEntry& entry) { return !entry.symbol.starts_with(mangled); });
  if (entries.size() == 1) return entries[0];
  fail(StatusCode::KERNEL_NOT_FOUND, "the code must have exactly one kernel{}, but its kernels are: {}",
       name.empty() ? ", since none is named" : fmt::format(" named '{}'", name), symbols);
}

}  // namespace tw::jit
