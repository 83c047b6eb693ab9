#pragma once

#include <string>
#include <vector>

#include "frontend/access.h"

// Assertions and printing.

namespace tw::frontend {

/// Stops the kernel unless `condition` holds. Outside a launch, each later launch starts with the check.
void check(Builder& builder, const Value& condition, const std::string& message);
/// Each executing thread prints `pieces` with the values between them.
void print_values(Builder& builder, const std::vector<std::string>& pieces, const std::vector<Value>& values);
/// Prints each element once; each thread prints its own local array.
void print_region(Builder& builder, const Selection& selection, const std::string& message);

}  // namespace tw::frontend
