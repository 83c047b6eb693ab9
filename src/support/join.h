#pragma once

#include <string>
#include <string_view>

namespace tw {

/// The text that `spell` gives for each item, with `separator` between them.
template <class Items, class Spell>
std::string join(const Items& items, std::string_view separator, const Spell& spell) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += before;
    text += spell(item);
    before = separator;
  }
  return text;
}

}  // namespace tw
