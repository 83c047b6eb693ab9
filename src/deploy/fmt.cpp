// The runtime's objects expect fmt's shared library. An exported library stands alone, so this gives it what they call.

#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace {

[[gnu::used]] constexpr std::string (*kFormat)(fmt::string_view, fmt::format_args) = fmt::vformat;
[[gnu::used]] constexpr auto* kAssertFail = fmt::detail::assert_fail;

}  // namespace
