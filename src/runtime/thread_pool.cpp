#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/openmp.h"

namespace tw::runtime {
namespace {

using Work = std::function<void(int)>;
using Clock = std::chrono::steady_clock;

constexpr long kMaxThreads = 1024;
/// Long enough to span the Python between two calls, and too short to hold up another library's threads.
constexpr auto kSpinTime = std::chrono::microseconds(100);

int count_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

int count_threads() {
  const char* asked = std::getenv("OMP_NUM_THREADS");
  const long count = asked != nullptr ? std::strtol(asked, nullptr, 10) : 0;
  return count > 0 ? std::min(count, kMaxThreads) : count_cores();
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Our own threads, for a program without OpenMP.
class Pool {
 public:
  [[nodiscard]] int size() const { return size_; }

  /// Requires: the caller holds `turn`.
  void run(const Work& work) {
    start_helpers();
    work_ = &work;
    gate_ += kRound + kOpen;
    gate_.notify_all();
    work(0);
    gate_ &= ~kOpen;
    for (uint32_t working = 0; (working = working_) != 0;) wait_for_change(working_, working);
  }

  /// Held by the caller whose work the threads are doing, be they ours or OpenMP's.
  std::mutex turn;

 private:
  static constexpr uint32_t kOpen = 1;
  static constexpr uint32_t kRound = 2;

  void start_helpers() {
    try {
      for (; started_ < size_; ++started_) std::thread([this, number = started_] { serve(number); }).detach();
    } catch (const std::system_error&) {
      // The system allows no more. Those that did start take over the others' work.
      started_ = size_;
    }
  }

  void wait_for_change(const std::atomic<uint32_t>& word, uint32_t old) const {
    const Clock::time_point end = Clock::now() + kSpinTime;
    while (spins_ && Clock::now() < end) {
      if (word.load(std::memory_order_relaxed) != old) return;
      relax();
    }
    word.wait(old);
  }

  [[noreturn]] void serve(int number) {
    for (uint32_t seen = 0;;) {
      wait_for_change(gate_, seen);
      seen = gate_;
      if ((seen & kOpen) == 0) continue;
      // The caller shuts the gate and then counts us, so either it waits for us or we see the gate shut.
      ++working_;
      if (gate_ == seen) (*work_)(number);
      if (--working_ == 0) working_.notify_one();
    }
  }

  const int size_ = count_threads();
  /// With more threads than cores, a thread that spins keeps out one that has work.
  const bool spins_ = size_ <= count_cores();
  int started_ = 1;

  /// The number of the round, and whether helpers may still join it.
  alignas(64) std::atomic<uint32_t> gate_ = 0;
  std::atomic<uint32_t> working_ = 0;
  const Work* work_ = nullptr;
};

/// Pools are never destroyed: their threads may outlive `main`, and a forked child has none of them to join. The child
/// counts its cores afresh when it first needs them.
Pool& pool() {
  static std::atomic<Pool*> current = nullptr;
  Pool* existing = current;
  if (existing != nullptr) return *existing;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { current = nullptr; });
  auto made = std::make_unique<Pool>();
  return current.compare_exchange_strong(existing, made.get()) ? *made.release() : *existing;
}

}  // namespace

int thread_count() {
  const OpenMp* openmp = OpenMp::find();
  return openmp != nullptr ? openmp->team_size() : pool().size();
}

void run_on_all_threads(const Work& work) {
  Pool& own = pool();
  const std::unique_lock turn(own.turn, std::try_to_lock);
  if (!turn) return work(0);
  const OpenMp* openmp = OpenMp::find();
  if (openmp == nullptr) return own.run(work);
  auto numbered = [&] { work(openmp->thread_number()); };
  openmp->run([](void* data) { (*static_cast<decltype(numbered)*>(data))(); }, &numbered);
}

}  // namespace tw::runtime
