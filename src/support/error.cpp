#include "support/error.h"

namespace tw {
namespace {

std::string located(const Span& span, const std::string& message) {
  if (!span) return message;
  std::string headline = fmt::format("{}:{}: {}", span->file, span->line, message);
  constexpr std::string_view kBlank = " \t\r\n";
  const size_t first = span->text.find_first_not_of(kBlank);
  if (first == std::string::npos) return headline;
  const size_t last = span->text.find_last_not_of(kBlank);
  return fmt::format("{}\n    {}", headline, span->text.substr(first, last - first + 1));
}

}  // namespace

CompileError::CompileError(const Span& span, const std::string& message) : runtime_error(located(span, message)) {}

void internal_error(std::string_view what, std::source_location where) {
  throw InternalError(fmt::format("a fault in Tilewright, at {}:{}: {}", where.file_name(), where.line(), what));
}

}  // namespace tw
