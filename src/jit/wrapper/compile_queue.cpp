#include "jit/wrapper/compile_queue.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>

#include "driver/measure/timer.h"
#include "jit/wrapper/settings.h"
#include "jit/wrapper/statistics.h"

namespace tw::jit {
namespace {

/// Past this, jobs that nobody holds any more are dropped, the oldest first.
constexpr size_t kLongestBacklog = 64;
/// A year, which the clock can still add.
constexpr double kLongestWaitSeconds = 3e7;

std::atomic<bool> process_is_exiting = false;

}  // namespace

class CompileQueue {
 public:
  /// Never destroyed, as its threads outlive `main`. A forked child has none of them, and so gets a queue of its own.
  static CompileQueue& instance() {
    static CompileQueue* current = [] {
      pthread_atfork(nullptr, nullptr, [] { current = new CompileQueue; });
      return new CompileQueue;
    }();
    return *current;
  }

  void submit(std::shared_ptr<CompileJob> job) {
    const std::lock_guard lock(mutex_);
    throw_if_exiting();
    for (; threads_ < std::min(running_jobs_ + waiting_.size() + 1, limit()); ++threads_) {
      std::thread([this] { serve(); }).detach();
    }
    if (waiting_.size() >= kLongestBacklog) {
      const auto forsaken = std::ranges::find_if(waiting_, [](const auto& other) { return other.use_count() == 1; });
      if (forsaken != waiting_.end()) waiting_.erase(forsaken);
    }
    job->queue_ = this;
    waiting_.push_back(std::move(job));
    changed_.notify_all();
  }

  bool wait_for(const CompileJob& job, double seconds) {
    std::unique_lock lock(mutex_);
    const std::chrono::duration<double> patience(std::min(seconds, kLongestWaitSeconds));
    return changed_.wait_for(lock, patience, [&] { return job.is_done(); });
  }

  bool is_busy() {
    const std::lock_guard lock(mutex_);
    return running_jobs_ > 0 || !waiting_.empty();
  }

  void begin_step() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return running_steps_ < limit(); });
    throw_if_exiting();
    ++running_steps_;
    update_statistics([&](JITStatistics& counts) {
      counts.peak_concurrent_compilations = std::max(counts.peak_concurrent_compilations, running_steps_);
    });
  }

  void end_step() {
    const std::lock_guard lock(mutex_);
    --running_steps_;
    changed_.notify_all();
  }

  /// Waits for the compiles under way, since neither LLVM nor NVRTC can be interrupted. The others fail at once.
  void close() {
    std::unique_lock lock(mutex_);
    process_is_exiting = true;
    changed_.wait(lock, [&] { return running_jobs_ == 0 && waiting_.empty(); });
  }

 private:
  static size_t limit() { return global_config().max_compilation_threads; }

  std::shared_ptr<CompileJob> take_next() {
    if (running_jobs_ >= limit()) return nullptr;
    const auto next = std::ranges::find_if(waiting_, [&](const auto& job) { return !measuring_ || !job->measures(); });
    if (next == waiting_.end()) return nullptr;
    std::shared_ptr<CompileJob> job = std::move(*next);
    waiting_.erase(next);
    return job;
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      std::shared_ptr<CompileJob> job;
      changed_.wait(lock, [&] { return (job = take_next()) != nullptr; });
      const bool measures = job->measures();
      measuring_ |= measures;
      ++running_jobs_;
      lock.unlock();

      job->status_ = guarded([&] {
        throw_if_exiting();
        job->run();
      });
      if (job->status_ != StatusCode::SUCCESS) job->error_ = tilewright::jit::GetLastErrorMessage();
      job->done_.store(true, std::memory_order_release);
      job.reset();

      lock.lock();
      --running_jobs_;
      if (measures) measuring_ = false;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<CompileJob>> waiting_;
  size_t threads_ = 0;
  size_t running_jobs_ = 0;
  /// A tuning compiles on several threads, so these are counted apart from the jobs.
  size_t running_steps_ = 0;
  bool measuring_ = false;
};

namespace {

void close_queue() { CompileQueue::instance().close(); }

/// A compile makes static objects as it goes, in LLVM too, and `exit` destroys those before it runs any handler that
/// was registered earlier. Only the exiting thread's own objects are destroyed sooner, so one of them closes the queue.
bool watch_main_thread() {
  struct Watch {
    ~Watch() { close_queue(); }
  };
  if (gettid() != getpid()) return false;
  thread_local const Watch watch;
  return true;
}

[[maybe_unused]] const bool kWatchesFromLoading = watch_main_thread();

class StepJob final : public CompileJob {
 public:
  explicit StepJob(std::function<bool()> step) : step_(std::move(step)) {}

 private:
  void run() override { compile_in_turn(step_); }

  std::function<bool()> step_;
};

}  // namespace

bool CompileJob::is_stranded() const { return !is_done() && queue_ != &CompileQueue::instance(); }

void submit(std::shared_ptr<CompileJob> job) {
  // For a library that another thread loaded, and for an `exit` on another thread.
  watch_main_thread();
  [[maybe_unused]] static const int registered = std::atexit(close_queue);
  CompileQueue::instance().submit(std::move(job));
}

bool wait_for(const CompileJob& job, double seconds) { return CompileQueue::instance().wait_for(job, seconds); }

std::string timeout_message(std::string_view what, double seconds) {
  return fmt::format("{} was not ready within the compilation_timeout of {} s, and is still being compiled", what,
                     seconds);
}

void require_done(const CompileJob& job, std::string_view what) {
  const double seconds = global_config().compilation_timeout;
  if (!wait_for(job, seconds)) throw Failure(StatusCode::COMPILATION_TIMEOUT, timeout_message(what, seconds));
  if (job.status() != StatusCode::SUCCESS) throw Failure(job.status(), job.error());
}

bool is_compiling() { return CompileQueue::instance().is_busy(); }

void compile_in_turn(const std::function<bool()>& step) {
  struct Turn {
    Turn() { CompileQueue::instance().begin_step(); }
    ~Turn() { CompileQueue::instance().end_step(); }
  } const turn;
  bool compiled = false;
  const double milliseconds = driver::milliseconds_of([&] { compiled = step(); });
  if (!compiled) return;
  update_statistics([&](JITStatistics& counts) {
    ++counts.total_compilations;
    counts.total_compilation_time += milliseconds / 1e3;
  });
}

void run_compilation(std::string_view what, std::function<bool()> step) {
  const auto job = std::make_shared<StepJob>(std::move(step));
  submit(job);
  require_done(*job, what);
}

bool is_exiting() { return process_is_exiting; }

void throw_if_exiting() {
  if (is_exiting()) fail(StatusCode::NOT_INITIALIZED, "nothing is compiled while the process ends");
}

}  // namespace tw::jit
