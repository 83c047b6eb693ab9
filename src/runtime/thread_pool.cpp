#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace tw::runtime {
namespace {

constexpr long kMaxThreads = 1024;

class Pool {
 public:
  void run(const std::function<void()>& work) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return work();
    for (; helpers_ < thread_count() - 1; ++helpers_) std::thread([this] { serve(); }).detach();

    std::unique_lock lock(mutex_);
    work_ = &work;
    ++round_;
    lock.unlock();
    posted_.notify_all();
    work();
    lock.lock();
    work_ = nullptr;
    finished_.wait(lock, [&] { return working_ == 0; });
  }

 private:
  [[noreturn]] void serve() {
    uint64_t served = 0;
    std::unique_lock lock(mutex_);
    while (true) {
      posted_.wait(lock, [&] { return work_ != nullptr && round_ != served; });
      served = round_;
      const std::function<void()>& work = *work_;
      ++working_;
      lock.unlock();
      work();
      lock.lock();
      if (--working_ == 0) finished_.notify_one();
    }
  }

  /// Held by the caller whose work the pool is doing. It also guards `helpers_`.
  std::mutex turn_;
  int helpers_ = 0;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  const std::function<void()>* work_ = nullptr;
  uint64_t round_ = 0;
  int working_ = 0;
};

/// Pools are never destroyed: their threads may outlive `main`, and a forked child has none of them to join.
Pool& pool() {
  static Pool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Pool; });
    return new Pool;
  }();
  return *current;
}

int count_threads() {
  if (const char* asked = std::getenv("OMP_NUM_THREADS")) {
    if (const long count = std::strtol(asked, nullptr, 10); count > 0) return std::min(count, kMaxThreads);
  }
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace

int thread_count() {
  static const int count = count_threads();
  return count;
}

void run_on_all_threads(const std::function<void()>& work) { pool().run(work); }

}  // namespace tw::runtime
