#pragma once

#include <string>

#include "sim/state.h"

// Each `fail` throws a `SimulationError` whose first line says what went wrong, and whose others say who was where.

namespace tw::sim {

/// Such as "block (1, 0)".
std::string describe_block(const ThreadBlock& block);
/// An indented paragraph: `who`, then the user's source line, then the lowered statement if there is one.
std::string describe_site(const Launch& launch, std::string_view who, const Command& command);
/// The same for the lane of a remembered access.
std::string describe_visit(const Launch& launch, const Visit& visit, int lane);

[[noreturn]] void fail_launch(const Kernel& kernel, std::string_view what);
[[noreturn]] void fail(const Turn& turn, int lane, std::string_view what, std::string_view more = {});
[[noreturn]] void fail_undefined(const Turn& turn, int lane, Origin origin, std::string_view use);
/// Does not throw: the launch fails when it ends.
void note_undefined_write(const Turn& turn, int lane, Origin origin, const Buffer& tensor);
/// `element` counts from the start of `buffer`.
[[noreturn]] void fail_conflict(const Turn& turn, const Buffer& buffer, int64_t element, const Visit& visit,
                                const Conflict& conflict);

}  // namespace tw::sim
