#include <mutex>
#include <utility>

#include "jit/failure.h"
#include "jit/families/candidates.h"
#include "jit/wrapper/route.h"

namespace tilewright::jit {

struct JITWrapperBase::State {
  /// Gives the status of `work`, whose failure becomes the wrapper's last error. A null state is that of a wrapper that
  /// has been moved from.
  template <class Work>
  static StatusCode attempt(State* state, const Work& work) {
    if (state == nullptr) return ReportError(StatusCode::NOT_INITIALIZED, "this JITWrapper has been moved from");
    const std::lock_guard lock(state->mutex);
    const StatusCode status = tw::jit::guarded([&] { work(*state); });
    if (status != StatusCode::SUCCESS) state->error = GetLastErrorMessage();
    return status;
  }

  /// For a function that has no status to give.
  template <class Work>
  static void attempt_or_log(State* state, const Work& work) {
    if (attempt(state, work) != StatusCode::SUCCESS) Log(LogLevel::Warning, GetLastErrorMessage());
  }

  /// The default value if `question` fails.
  template <class Question>
  static auto ask(State* state, const Question& question) {
    decltype(question(*state)) answer{};
    if (state != nullptr) attempt_or_log(state, [&](State& locked) { answer = question(locked); });
    return answer;
  }

  [[nodiscard]] tw::jit::Policy policy() const { return settings.policy_for(route->name()); }

  /// No other wrapper takes it. The operator may ask its wrapper a question while it runs.
  std::recursive_mutex mutex;
  /// It outlives the route, whose plugin may use it to the end.
  std::shared_ptr<const void> owned_operator;
  tw::jit::WrapperSettings settings;
  std::unique_ptr<tw::jit::Route> route;
  std::string error;
};

JITWrapperBase::JITWrapperBase(const void* op, const std::type_info& type, const char* plugin,
                               std::shared_ptr<const void> owner)
    : state_(std::make_unique<State>()) {
  state_->owned_operator = std::move(owner);
  state_->route = plugin != nullptr ? tw::jit::make_plugin_route(state_->settings, plugin, op, type)
                                    : tw::jit::make_specializer(state_->settings);
}

JITWrapperBase::JITWrapperBase(JITWrapperBase&& other) noexcept = default;
JITWrapperBase& JITWrapperBase::operator=(JITWrapperBase&& other) noexcept = default;
JITWrapperBase::~JITWrapperBase() = default;

StatusCode JITWrapperBase::Run(detail::ForwardCall forward, std::initializer_list<detail::PluginArgument> arguments) {
  return State::attempt(state_.get(), [&](State& state) {
    state.error.clear();
    state.route->run(forward, arguments, state.error);
  });
}

void JITWrapperBase::EnableJIT(bool enable) {
  State::attempt_or_log(state_.get(), [&](State& state) {
    if (std::exchange(state.settings.compiles, enable) != enable) state.route->reconsider();
  });
}

void JITWrapperBase::EnableAutoTuning(bool enable) {
  State::attempt_or_log(state_.get(), [&](State& state) {
    if (std::exchange(state.settings.tunes, enable) != enable) state.route->reconsider();
  });
}

StatusCode JITWrapperBase::SetJITConfig(const JITConfig& config) {
  const StatusCode status = State::attempt(state_.get(), [&](State& state) {
    tw::jit::validate(config);
    state.settings.config = config;
    state.route->reconsider();
  });
  // Programs often ignore this status.
  if (status != StatusCode::SUCCESS) Log(LogLevel::Warning, GetLastErrorMessage());
  return status;
}

JITConfig JITWrapperBase::GetJITConfig() const {
  return State::ask(state_.get(), [](const State& state) { return state.policy().config; });
}

bool JITWrapperBase::IsJITEnabled() const {
  return State::ask(state_.get(), [](const State& state) { return state.policy().compiles; });
}

bool JITWrapperBase::IsAutoTuningEnabled() const {
  return State::ask(state_.get(), [](const State& state) { return state.policy().tunes; });
}

StatusCode JITWrapperBase::CompileJIT() {
  return State::attempt(state_.get(), [](State& state) {
    state.route->compile();
    state.error.clear();
  });
}

StatusCode JITWrapperBase::OptimizeJIT() {
  return State::attempt(state_.get(), [](State& state) {
    if (!state.policy().tunes) {
      tw::jit::fail(StatusCode::INVALID_ARGUMENT,
                    "OptimizeJIT needs JIT and tuning to be on, for the wrapper (EnableAutoTuning) and globally");
    }
    state.route->optimize();
    state.error.clear();
  });
}

bool JITWrapperBase::IsJITCompiled() const {
  return State::ask(state_.get(), [](const State& state) { return state.route->is_compiled(); });
}

std::string JITWrapperBase::GetLastError() const {
  if (!state_) return "this JITWrapper has been moved from";
  return State::ask(state_.get(), [](const State& state) { return state.error; });
}

PerformanceProfile JITWrapperBase::GetPerformanceProfile() const {
  return State::ask(state_.get(), [](const State& state) { return state.route->profile(); });
}

std::size_t JITWrapperBase::GetMemoryUsage() const {
  return State::ask(state_.get(), [](const State& state) { return state.route->memory_usage(); });
}

void JITWrapperBase::Cleanup() {
  if (state_) State::attempt_or_log(state_.get(), [](const State& state) { state.route->release(); });
}

}  // namespace tilewright::jit
