#include "runtime/host_launcher.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "runtime/thread_pool.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::runtime {
namespace {

/// Memory that is aligned for a workspace, and only ever grows.
class AlignedMemory {
 public:
  /// False if there is not that much memory. The old contents are lost.
  bool reserve(int64_t bytes) {
    if (bytes <= size_) return true;
    data_.reset(std::aligned_alloc(kWorkspaceAlignment, round_up(bytes, kWorkspaceAlignment)));
    size_ = data_ ? bytes : 0;
    return data_ != nullptr;
  }
  [[nodiscard]] void* data() const { return data_.get(); }

 private:
  struct Free {
    void operator()(void* data) const { std::free(data); }
  };
  std::unique_ptr<void, Free> data_;
  int64_t size_ = 0;
};

/// The blocks of one launch, which threads take in rising order.
class BlockQueue {
 public:
  BlockQueue(const HostKernel& kernel, const uint64_t* arguments, const Grid& grid)
      : kernel_(kernel), arguments_(arguments), grid_(grid) {}

  /// Returns null, or why the launch stopped.
  const char* run() {
    if (__builtin_mul_overflow(grid_[0] * grid_[1], grid_[2], &blocks_)) return "its grid has more than 2^63 blocks";
    if (kernel_.has_grid_barriers) {
      int64_t bytes = 0;
      if (__builtin_mul_overflow(blocks_, kernel_.workspace_bytes, &bytes) || !common_.reserve(bytes)) return kNoMemory;
      if (bytes > 0) std::memset(common_.data(), 0, bytes);
    }
    do {
      next_ = 0;
      if (blocks_ == 1) {
        drain();
      } else {
        run_on_all_threads([this] { drain(); });
      }
    } while (failure_ == nullptr && paused_.exchange(false));
    return failure_;
  }

 private:
  static constexpr const char* kNoMemory = "there is no memory for its tiles";

  void drain() {
    thread_local AlignedMemory own;
    AlignedMemory& workspace = kernel_.has_grid_barriers ? common_ : own;
    if (!workspace.reserve(kernel_.workspace_bytes)) return stop(kNoMemory);
    // Batches shrink as the queue empties: few visits to it at first, and an even finish.
    const int64_t shares = thread_count() == 1 ? 1 : 4 * thread_count();
    int64_t first = next_.load(std::memory_order_relaxed);
    while (first < blocks_) {
      const int64_t last = first + ceil_div(blocks_ - first, shares);
      if (!next_.compare_exchange_weak(first, last, std::memory_order_relaxed)) continue;
      if (const char* message = kernel_.entry(arguments_, grid_.data(), first, last, workspace.data())) {
        if (*message != '\0' || !kernel_.has_grid_barriers) return stop(message);
        paused_ = true;
      }
      first = next_.load(std::memory_order_relaxed);
    }
  }

  void stop(const char* failure) {
    failure_ = failure;
    next_ = blocks_;
  }

  const HostKernel& kernel_;
  const uint64_t* arguments_;
  Grid grid_;
  int64_t blocks_ = 0;
  AlignedMemory common_;
  std::atomic<bool> paused_ = false;
  std::atomic<int64_t> next_ = 0;
  std::atomic<const char*> failure_ = nullptr;
};

class HostExecutable final : public Executable {
 public:
  HostExecutable(LaunchPlan plan, std::vector<HostKernel> kernels, std::shared_ptr<void> code)
      : plan_(std::move(plan)), kernels_(std::move(kernels)), code_(std::move(code)) {
    ensure(kernels_.size() == plan_.kernels.size(), "each planned kernel needs its code");
  }

  void launch(Call& call, void* /*stream*/) const override {
    const std::string& name = call.signature().name;
    const auto grids = grids_of(plan_, call);
    KernelArguments arguments(plan_, call);
    AlignedMemory scratch;
    if (!scratch.reserve(arguments.scratch_bytes())) {
      throw DeviceError(fmt::format("{}: there is no memory for {} bytes of scratch", name, arguments.scratch_bytes()));
    }
    arguments.place_scratch(reinterpret_cast<uint64_t>(scratch.data()));

    for (size_t index = 0; index < kernels_.size(); ++index) {
      if (!grids[index]) continue;
      if (const char* failure = BlockQueue(kernels_[index], arguments.slots().data(), *grids[index]).run()) {
        throw DeviceError(fmt::format("{} stopped: {}", name, failure));
      }
    }
  }

 private:
  LaunchPlan plan_;
  std::vector<HostKernel> kernels_;
  std::shared_ptr<void> code_;
};

}  // namespace

std::unique_ptr<Executable> load_host_code(LaunchPlan plan, std::vector<HostKernel> kernels,
                                           std::shared_ptr<void> code) {
  return std::make_unique<HostExecutable>(std::move(plan), std::move(kernels), std::move(code));
}

}  // namespace tw::runtime
