#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "jit/failure.h"
#include "support/join.h"
#include "util/log.hpp"

namespace tw::jit {

/// Factories by name.
template <class Product>
class Registry {
 public:
  using Factory = std::function<std::unique_ptr<Product>()>;

  /// `noun` says what a product is, in messages.
  explicit Registry(std::string_view noun) : noun_(noun) {}

  /// A refusal is logged too, since a registrar that runs before `main` has nobody to tell.
  StatusCode add(const std::string& name, Factory factory) {
    const StatusCode status = guarded([&] {
      if (name.empty() || !factory) fail(StatusCode::INVALID_ARGUMENT, "a {} needs a name and a factory", noun_);
      const std::lock_guard lock(mutex_);
      if (!factories_.try_emplace(name, std::move(factory)).second) {
        fail(StatusCode::INVALID_ARGUMENT, "a {} named '{}' is registered already, and stays", noun_, name);
      }
    });
    if (status != StatusCode::SUCCESS) Log(tilewright::jit::LogLevel::Error, tilewright::jit::GetLastErrorMessage());
    return status;
  }

  /// Null for an unknown name. The factory runs outside the lock, so it may use the registry.
  [[nodiscard]] std::unique_ptr<Product> create(const std::string& name) const {
    std::unique_lock lock(mutex_);
    const auto found = factories_.find(name);
    if (found == factories_.end()) return nullptr;
    lock.unlock();
    std::unique_ptr<Product> product = found->second();
    if (!product) fail(StatusCode::EXECUTION_ERROR, "the factory of the {} '{}' made nothing", noun_, name);
    return product;
  }

  [[nodiscard]] std::vector<std::string> names() const {
    const std::lock_guard lock(mutex_);
    std::vector<std::string> names;
    names.reserve(factories_.size());
    for (const auto& entry : factories_) names.push_back(entry.first);
    return names;
  }

  /// For messages.
  [[nodiscard]] std::string listing() const {
    const std::vector<std::string> all = names();
    return fmt::format("{}s: {}", noun_, all.empty() ? "none" : join(all, ", ", std::identity()));
  }

 private:
  std::string_view noun_;
  mutable std::mutex mutex_;
  /// Entries are never removed or changed.
  std::map<std::string, Factory> factories_;
};

}  // namespace tw::jit
