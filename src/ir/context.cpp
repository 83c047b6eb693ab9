#include "ir/context.h"

#include <algorithm>

#include "support/error.h"

namespace tw {

void Context::note(const Span& span, std::string topic, std::string text) {
  // Passes may lower copies of one statement, as in a pipeline's prologue; the user needs to hear of it once.
  const auto repeats = [&](const Note& old) { return old.span == span && old.topic == topic && old.text == text; };
  if (std::none_of(notes.begin(), notes.end(), repeats)) notes.push_back({span, std::move(topic), std::move(text)});
}

void Context::after_pass(std::string_view pass, const Function& function, const Kernel& kernel, Level level) const {
  if (observer) observer(pass, kernel);
  if (!options.verify) return;
  try {
    verify(function, kernel, level);
  } catch (const InternalError& error) {
    throw InternalError(fmt::format("after the pass '{}': {}", pass, error.what()));
  }
}

}  // namespace tw
