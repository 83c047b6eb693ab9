#include "te/module/registry.h"

#include <map>
#include <mutex>

#include "support/error.h"

namespace tw::te {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, PackedFunction> functions;
};

/// Never destroyed, since Python's functions must not outlast Python.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

void register_function(const std::string& name, PackedFunction function, bool replace) {
  const std::lock_guard lock(registry().mutex);
  PackedFunction& entry = registry().functions[name];
  if (entry && !replace) {
    throw ArgumentError(fmt::format("a function is already registered as '{}'; pass override=True", name));
  }
  // The old one goes once the lock is released, as its end may run Python.
  entry.swap(function);
}

PackedFunction registered_function(const std::string& name) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().functions.find(name);
  if (found == registry().functions.end()) {
    throw ArgumentError(fmt::format("no function is registered as '{}'; add one with register_func", name));
  }
  return found->second;
}

std::vector<std::string> registered_names() {
  const std::lock_guard lock(registry().mutex);
  std::vector<std::string> names;
  for (const auto& [name, function] : registry().functions) names.push_back(name);
  return names;
}

}  // namespace tw::te
