#include "driver/settings.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "support/error.h"
#include "support/join.h"

namespace tw::driver {
namespace {

struct Switch {
  std::string_view key;
  bool Options::* option;
};

constexpr auto kSwitches = std::to_array<Switch>({
    {"tw.fast_math", &Options::fast_math},
    {"tw.tf32", &Options::tf32},
    {"tw.split_float32", &Options::split_float32},
    {"tw.fast_float8_sums", &Options::fast_float8_sums},
    {"tw.use_wgmma", &Options::use_wgmma},
    {"tw.use_tma", &Options::use_tma},
    {"tw.specialize_warps", &Options::specialize_warps},
    {"tw.persistent", &Options::persistent},
    {"tw.take_turns", &Options::take_turns},
    {"tw.overlap_launches", &Options::overlap_launches},
    {"tw.widen_tiles", &Options::widen_tiles},
    {"tw.verify", &Options::verify},
    {"tl.enable_fast_math", &Options::fast_math},
});

struct Choice {
  std::string_view key;
  std::optional<int64_t> PlanOverrides::* field;
  int64_t maximum;
};

constexpr auto kChoices = std::to_array<Choice>({
    {"tw.threads", &PlanOverrides::threads, 1024},
    {"tw.stages", &PlanOverrides::stages, 64},
    {"tw.cluster", &PlanOverrides::cluster, 16},
    {"tw.blocks_per_multiprocessor", &PlanOverrides::blocks_per_multiprocessor, 32},
    {"tw.band", &PlanOverrides::band, 1 << 16},
});

/// Hints to TileLang's passes, which change no result. Accesses keep their guards, which are free where proved idle,
/// and hazards keep their barriers, since layouts differ from TileLang's. What the Ascend keys switch on is always on.
constexpr auto kIgnored = std::to_array<std::string_view>({
    "tl.ascend_auto_cross_core_sync",
    "tl.ascend_auto_cv_combine",
    "tl.ascend_auto_sync",
    "tl.ascend_memory_planning",
    "tl.disable_safe_memory_legalize",
    "tl.disable_data_race_check",
    "tl.disable_fast_math",
    "tl.disable_thread_storage_sync",
    "tl.disable_tma_lower",
    "tl.disable_warp_specialized",
    "tl.disable_wgmma",
    "tl.enable_aggressive_shared_memory_merge",
    "tl.layout_visualization_enable",
    "tl.layout_visualization_formats",
    "tl.ptxas_register_usage_level",
});

std::string describe(const SettingValue& value) {
  if (const bool* flag = std::get_if<bool>(&value)) return *flag ? "True" : "False";
  if (const int64_t* number = std::get_if<int64_t>(&value)) return std::to_string(*number);
  return fmt::format("'{}'", std::get<std::string>(value));
}

bool as_switch(std::string_view key, const SettingValue& value) {
  if (value == SettingValue(true) || value == SettingValue(int64_t{1})) return true;
  if (value == SettingValue(false) || value == SettingValue(int64_t{0})) return false;
  refuse({}, "pass_configs['{}'] must be True or False, but is {}", key, describe(value));
}

int64_t as_choice(const Choice& choice, const SettingValue& value) {
  const int64_t* number = std::get_if<int64_t>(&value);
  if (number != nullptr && *number >= 1 && *number <= choice.maximum) return *number;
  refuse({}, "pass_configs['{}'] must be a whole number from 1 to {}, but is {}", choice.key, choice.maximum,
         describe(value));
}

}  // namespace

Settings::Settings() {
  const char* verify = std::getenv("TILEWRIGHT_VERIFY");
  options.verify = verify != nullptr && *verify != '\0' && std::string_view(verify) != "0";
}

void Settings::set(std::string_view key, const SettingValue& value) {
  if (const auto* found = std::ranges::find(kSwitches, key, &Switch::key); found != kSwitches.end()) {
    options.*found->option = as_switch(key, value);
  } else if (const auto* choice = std::ranges::find(kChoices, key, &Choice::key); choice != kChoices.end()) {
    options.plan.*choice->field = as_choice(*choice, value);
  } else if (std::ranges::find(kIgnored, key) == kIgnored.end()) {
    const auto key_of = [](const auto& entry) { return entry.key; };
    refuse({}, "pass_configs has the unknown key '{}'; the keys that have an effect are {}, {}", key,
           join(kChoices, ", ", key_of), join(kSwitches, ", ", key_of));
  }
}

}  // namespace tw::driver
