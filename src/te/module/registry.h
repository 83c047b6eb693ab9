#pragma once

#include <any>
#include <functional>
#include <string>
#include <vector>

// Functions by name, which C++ and Python both add and call. Any number of threads may use the registry at once.

namespace tw::te {

/// A value is nothing, a `bool`, `int64_t`, `double`, `std::string` or `Array`, or whatever both sides agree on.
using PackedFunction = std::function<std::any(const std::vector<std::any>&)>;

/// Throws an `ArgumentError` if the name is taken, unless it may `replace` that function.
void register_function(const std::string& name, PackedFunction function, bool replace = false);
/// Throws an `ArgumentError` if there is none.
[[nodiscard]] PackedFunction registered_function(const std::string& name);
[[nodiscard]] std::vector<std::string> registered_names();

}  // namespace tw::te
