#pragma once

#include <dlpack/dlpack.h>

#include "driver/compiled_function.h"
#include "jit/families/candidates.h"
#include "jit/wrapper/compile_queue.h"

namespace tw::jit {

enum class Tune : uint8_t { No, UnlessStored, Afresh };

struct KernelRequest {
  /// For messages.
  std::string description;
  DLDevice device{kDLCPU, 0};
  /// Called on another thread, maybe after the caller has gone.
  std::function<std::vector<KernelCandidate>(const driver::Target&)> candidates;
  /// Tuning needs fixed sizes. It gives each scalar the value 1.
  Tune tune = Tune::No;
  /// Those of the calls that it will get.
  runtime::Conditions conditions;
  /// Logs each choice of the compiler.
  bool explains = false;
};

/// Compiled code, which leaves the device when its last holder lets go.
struct ReadyKernel {
  std::unique_ptr<driver::CompiledFunction> function;
  /// The function's, for the request's conditions.
  const driver::Variant* variant = nullptr;
  /// From the start of the job to its end.
  double milliseconds = 0;
  /// If not empty, tuning failed for this reason, and the kernel is the first candidate.
  std::string warning;
};

/// Chooses among the candidates, and compiles the choice or loads it from the store.
class KernelJob final : public CompileJob {
 public:
  explicit KernelJob(KernelRequest request) : request_(std::move(request)) {}

  /// Requires: the job is done. Null if it failed.
  [[nodiscard]] const std::shared_ptr<const ReadyKernel>& kernel() const { return kernel_; }

 private:
  void run() override;
  [[nodiscard]] bool measures() const override { return request_.tune != Tune::No; }

  void build(ReadyKernel& kernel);
  [[nodiscard]] size_t choose(const std::vector<KernelCandidate>& candidates, const driver::Target& target);
  /// Whether the variant was compiled just now.
  bool take_note_of(const driver::Variant& variant);

  KernelRequest request_;
  std::shared_ptr<const ReadyKernel> kernel_;
  std::atomic<bool> has_compiled_ = false;
};

/// Runs a job for the request, and waits as `require_done` does.
[[nodiscard]] std::shared_ptr<const ReadyKernel> build_kernel(KernelRequest request);

}  // namespace tw::jit
