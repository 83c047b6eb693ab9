#include "support/error.h"

namespace tw {
namespace {

std::string located(const Span& span, const std::string& message) {
  if (!span) return message;
  const std::string_view source = trimmed_text(*span);
  return fmt::format("{}:{}: {}{}{}", span->file, span->line, message, source.empty() ? "" : "\n    ", source);
}

}  // namespace

std::string_view trimmed_text(const SourceLine& line) {
  constexpr std::string_view kBlank = " \t\r\n";
  const size_t first = line.text.find_first_not_of(kBlank);
  if (first == std::string::npos) return {};
  return std::string_view(line.text).substr(first, line.text.find_last_not_of(kBlank) - first + 1);
}

CompileError::CompileError(const Span& span, const std::string& message) : runtime_error(located(span, message)) {}

void internal_error(std::string_view what, std::source_location where) {
  throw InternalError(fmt::format("a fault in Tilewright, at {}:{}: {}", where.file_name(), where.line(), what));
}

}  // namespace tw
