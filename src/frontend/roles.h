#pragma once

#include "frontend/access.h"
#include "frontend/control.h"

// Roles, their register budgets, and the mbarriers that order them.
//
// While a launch is traced, a role is a branch on the thread index. A `Role` of no threads in it is a mark: of `T.ws`
// if it has no registers, else of a budget. `settle_roles` makes real roles of the branches, and removes the marks.

namespace tw::frontend {

constexpr int kGroupThreads = 128;

/// Opens the body of those warp groups, which `end_scope` closes.
void begin_role(Builder& builder, const Values& groups);
/// Asks for registers for each thread of the enclosing role. Outside any, `side` may name the roles that it is for:
/// "consumer" for those that multiply, and "producer" for the others.
void budget_registers(Builder& builder, const Value& count, const std::string& side);

/// One mbarrier for each count of arrivals, ready for use by every thread.
Buffer allocate_mbarriers(Builder& builder, const std::string& name, const Values& counts);
[[nodiscard]] Expr mbarrier_place(Builder& builder, const Selection& barrier);
void arrive_at_mbarrier(Builder& builder, const Selection& barrier);
void wait_for_mbarrier(Builder& builder, const Selection& barrier, const Value& parity);

/// Ensures: each branch that gives collective work to whole warps is a role, and each fragment belongs to one team.
void settle_roles(const Builder& builder, Kernel& kernel);

}  // namespace tw::frontend
