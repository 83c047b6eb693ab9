#include "jit/wrapper/settings.h"

#include <atomic>
#include <map>
#include <mutex>

#include "jit/failure.h"
#include "jit/families/candidates.h"
#include "store/cache.h"

namespace tw::jit {
namespace {

constexpr int kMostCompilationThreads = 1024;

struct ProcessSettings {
  std::mutex mutex;
  GlobalJITConfig global;
  std::map<std::string, JITConfig> by_operator;
};

/// Never destroyed, since a static wrapper may outlive it.
ProcessSettings& process_settings() {
  static auto* const settings = new ProcessSettings;
  return *settings;
}

std::atomic<uint64_t> current_generation = 1;

void check_ranges(const GlobalJITConfig& config) {
  const auto require = [](bool holds, std::string_view field, std::string_view rule, const auto& value) {
    if (!holds) fail(StatusCode::INVALID_ARGUMENT, "GlobalJITConfig::{} must be {}, but is {}", field, rule, value);
  };
  require(config.max_cache_size >= 0, "max_cache_size", "a count of bytes", config.max_cache_size);
  require(config.compilation_timeout >= 0, "compilation_timeout", "0 seconds or more", config.compilation_timeout);
  require(config.max_compilation_threads >= 1 && config.max_compilation_threads <= kMostCompilationThreads,
          "max_compilation_threads", fmt::format("from 1 to {}", kMostCompilationThreads),
          config.max_compilation_threads);
  require(config.cache_dir.find('\0') == std::string::npos, "cache_dir", "a path", "text with a null character");
}

store::CacheSettings store_settings_for(const GlobalJITConfig& config) {
  static const auto* const from_environment = new store::CacheSettings(store::cache_settings());
  store::CacheSettings settings = *from_environment;
  settings.enabled &= config.enable_caching;
  // Other programs share the private folder, so a limit that was left as it is must not shrink that.
  if (!config.cache_dir.empty() || config.max_cache_size != GlobalJITConfig().max_cache_size) {
    settings.limit = config.max_cache_size;
  }
  if (config.cache_dir.empty()) return settings;
  settings.folder = config.cache_dir;
  try {
    if (settings.enabled) store::Folder::create(settings.folder);
  } catch (const StorageError& error) {
    fail(StatusCode::INVALID_ARGUMENT, "GlobalJITConfig::cache_dir cannot be used: {}", error.what());
  }
  return settings;
}

}  // namespace

GlobalJITConfig global_config() {
  const std::lock_guard lock(process_settings().mutex);
  return process_settings().global;
}

void set_global_config(const GlobalJITConfig& config) {
  check_ranges(config);
  store::CacheSettings cache = store_settings_for(config);
  const std::lock_guard lock(process_settings().mutex);
  store::configure_cache(std::move(cache));
  process_settings().global = config;
  advance_settings_generation();
}

JITConfig operator_config(const std::string& name) {
  const std::lock_guard lock(process_settings().mutex);
  const auto found = process_settings().by_operator.find(name);
  return found != process_settings().by_operator.end() ? found->second : JITConfig();
}

void set_operator_config(const std::string& name, const JITConfig& config) {
  validate(config);
  const std::lock_guard lock(process_settings().mutex);
  process_settings().by_operator[name] = config;
  advance_settings_generation();
}

uint64_t settings_generation() { return current_generation.load(std::memory_order_acquire); }

void advance_settings_generation() { ++current_generation; }

}  // namespace tw::jit
