#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frontend/builder.h"

// Launches, branches, loops and barriers. Each `begin_` function but the first is matched by one call of `end_scope`.

namespace tw::frontend {

using Names = std::vector<std::string>;
using Values = std::vector<Value>;
[[nodiscard]] Values pure_values(const std::vector<Expr>& exprs);

/// Returns the block's indices, named by `names` as far as those go. `vector_core` may be null.
Values begin_launch(Builder& builder, const Values& grid, const Values& threads, const Names& names,
                    const Var& vector_core = {});
void end_launch(Builder& builder);
/// The index along `axis`, and how many there are.
[[nodiscard]] std::pair<Value, Value> thread_axis(Builder& builder, int axis);
[[nodiscard]] std::pair<Value, Value> block_axis(Builder& builder, int axis);

void begin_if(Builder& builder, const Value& condition);
void begin_else(Builder& builder);
/// Returns the index, which takes the values of Python's `range(start, stop, step)`.
Value begin_for(Builder& builder, LoopKind kind, const Value& start, const Value& stop, const Value& step, int stages,
                const std::string& name);
Values begin_parallel(Builder& builder, const Values& extents, const Names& names);
/// Worker `index` of `workers` visits its share of a grid of tiles, in bands of `group` along the last dimension.
Values begin_persistent(Builder& builder, const Values& extents, const Value& workers, const Value& index,
                        const Value& group, const Names& names);
/// The condition is traced inside the loop, where it may emit statements, and then given to `continue_while`.
void begin_while(Builder& builder);
void continue_while(Builder& builder, const Value& condition);
void end_scope(Builder& builder);
void jump(Builder& builder, bool is_break);

/// Refuses `what` outside a launch or inside a parallel loop.
void require_whole_block(Builder& builder, std::string_view what);
void sync_threads(Builder& builder, const std::optional<Value>& id, const std::optional<Value>& count);
void sync_grid(Builder& builder);

/// Drops a value, but for the extern calls in it.
void discard(Builder& builder, const Value& value);

}  // namespace tw::frontend
