#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "jit/failure.h"

// Compiles run on the library's own threads, so that a caller can stop waiting for one.

namespace tw::jit {

class CompileQueue;

class CompileJob {
 public:
  virtual ~CompileJob() = default;

  /// Once it is true, any thread may read what `run` wrote, and the two below.
  [[nodiscard]] bool is_done() const { return done_.load(std::memory_order_acquire); }
  [[nodiscard]] StatusCode status() const { return status_; }
  [[nodiscard]] const std::string& error() const { return error_; }
  /// Whether the process forked before the job was done, and this is the child, in which it never will be.
  [[nodiscard]] bool is_stranded() const;

 private:
  friend class CompileQueue;

  virtual void run() = 0;
  /// Only one such job runs at a time, since two would spoil each other's timings.
  [[nodiscard]] virtual bool measures() const { return false; }

  const CompileQueue* queue_ = nullptr;
  std::atomic<bool> done_ = false;
  StatusCode status_ = StatusCode::SUCCESS;
  std::string error_;
};

/// The job runs even if nobody waits for it, unless too many others like it are queued, or the process ends first.
void submit(std::shared_ptr<CompileJob> job);
/// False if `seconds` pass first.
[[nodiscard]] bool wait_for(const CompileJob& job, double seconds);
/// What to tell a caller whose wait for `what` ran out.
[[nodiscard]] std::string timeout_message(std::string_view what, double seconds);
/// Waits for `compilation_timeout`. Throws a `Failure` if that runs out or the job failed.
void require_done(const CompileJob& job, std::string_view what);
[[nodiscard]] bool is_compiling();

/// For a job to call around each use of the compiler: runs `step` once fewer than `max_compilation_threads` others are
/// running. `step` returns whether it compiled a kernel, which then counts in the statistics.
void compile_in_turn(const std::function<bool()>& step);

/// Runs `step` as a job of its own, as `compile_in_turn` and `require_done` do. It may outlive this call, so it must
/// own all that it uses.
void run_compilation(std::string_view what, std::function<bool()> step);

/// Whether the process has begun to end. No job starts after that.
[[nodiscard]] bool is_exiting();
void throw_if_exiting();

}  // namespace tw::jit
