#pragma once

#include "frontend/access.h"
#include "frontend/control.h"

// The Ascend dialect's launches, core scopes and flags.

namespace tw::frontend {

/// Returns the block's index and the vector core's. With `threads`, the compiler divides the vector work, and the
/// block's index comes alone.
Values begin_npu_launch(Builder& builder, const Values& grid, const std::optional<Value>& threads, const Names& names);
/// `name` is "C" or "V". It is matched by `end_scope`.
void begin_on_core(Builder& builder, const std::string& name);

// The compiler orders the pipes of a core and places its tiles, so these hints are checked and dropped.

void check_flag(Builder& builder, const std::string& what, const std::string& from, const std::string& to,
                const Value& id);
void check_pipe_barrier(Builder& builder, const std::string& what, const std::string& pipe);
void check_address(Builder& builder, const Selection& tile, const Value& address);

void set_cross_flag(Builder& builder, const std::string& pipe, const Value& id, int mode);
void wait_cross_flag(Builder& builder, const Value& id);

}  // namespace tw::frontend
