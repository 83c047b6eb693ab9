#include <algorithm>
#include <utility>

#include "jit/dispatch.h"
#include "jit/families/kernel_facts.h"
#include "jit/general/general.h"
#include "jit/wrapper/kernel_cache.h"
#include "jit/wrapper/profile.h"
#include "jit/wrapper/route.h"
#include "jit/wrapper/statistics.h"

namespace tw::jit {
namespace {

constexpr size_t kMostSpecializations = 64;
constexpr const char* kNothingToCompile =
    "there is nothing to compile: the call came to no kernel of a built-in operator, and JITPluginFor names no plugin "
    "for this operator";

bool has_aligned_operands(const Problem& problem) {
  uintptr_t bits = 0;
  for (void* operand : problem.operands) bits |= reinterpret_cast<uintptr_t>(operand);
  return bits % runtime::Conditions::kAlignment == 0;
}

/// A problem that a wrapper has met, and how far its kernel has come.
class Specialization {
 public:
  explicit Specialization(const Problem& problem) : problem_(problem), is_aligned_(has_aligned_operands(problem)) {}

  [[nodiscard]] bool serves(const Problem& problem, bool is_aligned) const {
    return problem.key == problem_.key && is_aligned == is_aligned_ &&
           problem.device.device_type == problem_.device.device_type &&
           problem.device.device_id == problem_.device.device_id;
  }

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] std::string name() const { return std::string(operator_name(problem_.key.form.kind)); }
  [[nodiscard]] const ReadyKernel* kernel() const { return kernel_.get(); }
  /// Why there is no kernel, or no tuned one, although one was asked for.
  [[nodiscard]] const std::string& trouble() const { return trouble_; }

  void make_stale() { generation_ = 0; }

  /// Takes the result of a job that was late, and drops a kernel that the settings no longer call for.
  void follow(const WrapperSettings& settings) {
    if (const uint64_t generation = settings_generation(); generation != generation_) {
      change_key(key_under(settings.policy_for(name())));
      generation_ = generation;
    }
    if (job_ && job_->is_done()) adopt();
    if (job_ && job_->is_stranded()) {
      job_.reset();
      status_ = StatusCode::NOT_COMPILED;
    }
  }

  /// Only the call that asks for the kernel waits for it. A failure is not tried again.
  void prepare(const WrapperSettings& settings) {
    follow(settings);
    if (key_ && status_ == StatusCode::NOT_COMPILED) await(find_kernel);
  }

  void compile(const WrapperSettings& settings) {
    follow(settings);
    if (status_ != StatusCode::SUCCESS) insist(job_ ? nullptr : find_kernel);
  }

  /// The kernel so far stays in use until the new one is ready.
  void optimize(const WrapperSettings& settings) {
    follow(settings);
    insist(retune_kernel);
  }

  void launch(const Problem& problem) const {
    if (!kernel_) return run_general(problem);
    runtime::Call call(kernel_->function->signature());
    is_aligned_ ? bind_unchecked(problem, call) : bind(problem, call);
    kernel_->variant->executable->launch(call, nullptr);
  }

  [[nodiscard]] bool fell_back() const { return key_ && !kernel_; }

  [[nodiscard]] PerformanceProfile profile() const {
    PerformanceProfile profile;
    time_problem(problem_, [this](const Problem& made_up) { launch(made_up); }, profile);
    const OperandTypes operands = operands_of(problem_.key);
    for (size_t index = 0; index < operands.count; ++index)
      profile.memory_usage += operands.types[index].size_in_bytes();
    profile.kernel_name = describe(problem_.key);
    profile.kernel_type = "general";
    if (!kernel_) return profile;
    describe_kernel(*kernel_->function, profile);
    profile.optimization_level = key_->config.optimization_level;
    profile.compilation_time_ms = kernel_->milliseconds;
    return profile;
  }

  void release() {
    job_.reset();
    kernel_.reset();
    trouble_.clear();
    status_ = StatusCode::NOT_COMPILED;
  }

  /// The number of the latest call that ran it, and how often that did.
  uint64_t last_call = 0;
  int64_t runs = 0;

 private:
  using Request = std::shared_ptr<const KernelJob> (*)(const KernelKey&);

  [[nodiscard]] std::optional<KernelKey> key_under(const Policy& policy) const {
    if (!policy.compiles) return std::nullopt;
    return KernelKey{problem_.key,  problem_.device, is_aligned_,      policy.tunes,
                     policy.config, policy.global,   cache_clearings()};
  }

  /// A tuned kernel stays when tuning is switched off, and an untuned one serves until the tuned one is ready.
  void change_key(std::optional<KernelKey> key) {
    if (key && key_ && kernel_) {
      if (key->is_tuned != key_->is_tuned) status_ = key->is_tuned ? StatusCode::NOT_COMPILED : StatusCode::SUCCESS;
      key_->is_tuned = key->is_tuned;
    }
    if (key != key_) release();
    key_ = std::move(key);
  }

  /// With no `request`, it waits for the job that it has.
  void await(Request request) {
    const double seconds = global_config().compilation_timeout;
    if (const StatusCode status = guarded([&] { job_ = request != nullptr ? request(*key_) : job_; });
        status != StatusCode::SUCCESS) {
      return complain(status, tilewright::jit::GetLastErrorMessage());
    }
    if (wait_for(*job_, seconds)) return adopt();
    complain(StatusCode::COMPILATION_TIMEOUT, timeout_message(describe(problem_.key), seconds));
  }

  void insist(Request request) {
    if (!key_) fail(StatusCode::NOT_COMPILED, "JIT is switched off for {}", name());
    await(request);
    if (status_ != StatusCode::SUCCESS) throw Failure(status_, trouble_);
  }

  void adopt() {
    const std::shared_ptr<const KernelJob> job = std::move(job_);
    if (!job->kernel()) return complain(job->status(), job->error());
    kernel_ = job->kernel();
    trouble_ = kernel_->warning;
    status_ = StatusCode::SUCCESS;
  }

  void complain(StatusCode status, const std::string& cause) {
    status_ = status;
    trouble_ = fmt::format("{}; {} runs instead", cause, kernel_ ? "the earlier kernel" : "the general kernel");
    tilewright::jit::Log(tilewright::jit::LogLevel::Warning, trouble_);
  }

  /// Of the first call, whose operands may have gone.
  Problem problem_;
  bool is_aligned_;
  uint64_t generation_ = 0;
  /// Nothing while JIT is off.
  std::optional<KernelKey> key_;
  std::shared_ptr<const KernelJob> job_;
  std::shared_ptr<const ReadyKernel> kernel_;
  /// Of the latest request. `NOT_COMPILED` before the first.
  StatusCode status_ = StatusCode::NOT_COMPILED;
  std::string trouble_;
};

class Specializer final : public Route, Dispatcher {
 public:
  explicit Specializer(const WrapperSettings& settings) : settings_(settings) {}

  void run(ForwardCall forward, std::span<const PluginArgument> /*arguments*/, std::string& trouble) override {
    struct Restore {
      Dispatcher* outer;
      ~Restore() { exchange_dispatcher(outer); }
    } const restore{exchange_dispatcher(this)};
    trouble_ = &trouble;
    starts_call_ = true;
    run_operator(forward);
    has_run_ = true;
    if (known_.empty() && settings_.policy_for(name()).compiles) trouble = kNothingToCompile;
  }

  void reconsider() override {
    for (Specialization& known : known_) known.make_stale();
  }

  [[nodiscard]] std::string name() const override { return known_.empty() ? "" : known_[latest_].name(); }

  void compile() override {
    require_call();
    for (Specialization* known : of_latest_call()) known->compile(settings_);
  }

  void optimize() override {
    require_call();
    for (Specialization* known : of_latest_call()) known->optimize(settings_);
  }

  [[nodiscard]] bool is_compiled() override {
    return !known_.empty() && std::ranges::all_of(of_latest_call(), [&](Specialization* known) {
      known->follow(settings_);
      return known->kernel() != nullptr;
    });
  }

  /// Times and work are those of the whole call. The rest describes its slowest kernel.
  [[nodiscard]] PerformanceProfile profile() override {
    PerformanceProfile slowest;
    PerformanceProfile total;
    ProblemWork work;
    for (Specialization* known : of_latest_call()) {
      // `is_compiled` may have dropped the kernel since the call, and the general one is not what would run.
      if (known->fell_back()) known->prepare(settings_);
      const PerformanceProfile part = known->profile();
      const ProblemWork part_work = work_of(known->problem().key);
      const auto runs = static_cast<double>(known->runs);
      work = {work.operations + runs * part_work.operations, work.bytes + runs * part_work.bytes};
      total.kernel_time_ms += runs * part.kernel_time_ms;
      total.launch_overhead_ms += runs * part.launch_overhead_ms;
      total.compilation_time_ms += part.compilation_time_ms;
      if (part.kernel_time_ms >= slowest.kernel_time_ms) slowest = part;
    }
    slowest.kernel_time_ms = total.kernel_time_ms;
    slowest.launch_overhead_ms = total.launch_overhead_ms;
    slowest.compilation_time_ms = total.compilation_time_ms;
    set_rates(work, slowest);
    return slowest;
  }

  [[nodiscard]] size_t memory_usage() const override {
    size_t total = 0;
    for (const Specialization& known : known_) total += known.kernel() ? known.kernel()->variant->code.size() : 0;
    return total;
  }

  void release() override {
    known_.clear();
    latest_ = 0;
    has_run_ = false;
  }

 private:
  void run(const Problem& problem) override {
    if (std::exchange(starts_call_, false)) ++calls_;
    Specialization& known = find(problem);
    known.runs = std::exchange(known.last_call, calls_) == calls_ ? known.runs + 1 : 1;
    known.prepare(settings_);
    if (!known.trouble().empty()) *trouble_ = known.trouble();
    if (known.fell_back()) update_statistics([](JITStatistics& counts) { ++counts.total_fallbacks; });
    known.launch(problem);
  }

  Specialization& find(const Problem& problem) {
    const bool is_aligned = has_aligned_operands(problem);
    const auto serves = [&](const Specialization& known) { return known.serves(problem, is_aligned); };
    if (!known_.empty() && serves(known_[latest_])) return known_[latest_];
    auto found = std::ranges::find_if(known_, serves);
    if (found == known_.end() && known_.size() < kMostSpecializations) {
      found = known_.emplace(known_.end(), problem);
    } else if (found == known_.end()) {
      found = std::ranges::min_element(known_, {}, &Specialization::last_call);
      *found = Specialization(problem);
    }
    latest_ = found - known_.begin();
    return *found;
  }

  [[nodiscard]] std::vector<Specialization*> of_latest_call() {
    std::vector<Specialization*> latest;
    for (Specialization& known : known_) {
      if (known.last_call == calls_) latest.push_back(&known);
    }
    return latest;
  }

  void require_call() const {
    if (!known_.empty()) return;
    throw Failure(StatusCode::NOT_COMPILED,
                  has_run_ ? kNothingToCompile : "kernels are made for the sizes of a call; call Forward first");
  }

  const WrapperSettings& settings_;
  std::vector<Specialization> known_;
  size_t latest_ = 0;
  /// Counts the calls that came to a problem.
  uint64_t calls_ = 0;
  bool starts_call_ = false;
  bool has_run_ = false;
  std::string* trouble_ = nullptr;
};

}  // namespace

std::unique_ptr<Route> make_specializer(const WrapperSettings& settings) {
  return std::make_unique<Specializer>(settings);
}

}  // namespace tw::jit
