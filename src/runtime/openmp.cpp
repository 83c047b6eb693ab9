// GNU's runtime does not survive a fork: the child waits for ever for the parent's threads. So a thread that has used
// it through us lets its team go before it forks, and a forked child never uses it.

#include "runtime/openmp.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>

namespace tw::runtime {
namespace {

using Clock = std::chrono::steady_clock;

/// A search takes microseconds, which is too long for every launch.
constexpr auto kBetweenSearches = std::chrono::milliseconds(5);
/// `omp_pause_soft`, which keeps the program's settings.
constexpr int kSoftPause = 1;

std::atomic<const OpenMp*> found = nullptr;
std::atomic<Clock::time_point> next_search = Clock::time_point::min();
thread_local bool has_team = false;

/// Asks Linux, since the fork may have come before this library was loaded.
bool may_be_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  // The flags are the seventh field after the program's name.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  return !(fields >> flags) || (flags & kForkedWithoutExec) != 0;
}

template <class Function>
bool look_up(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  return function != nullptr;
}

void before_fork() {
  const OpenMp* runtime = found;
  if (runtime != nullptr && std::exchange(has_team, false)) runtime->release_threads(kSoftPause);
}

void in_child() {
  found = nullptr;
  next_search = Clock::time_point::max();
}

/// One thread runs this at a time. Gives whether to search again later.
bool search() {
  static OpenMp runtime;
  // LLVM's and Intel's runtimes offer GNU's entry point too.
  if (!look_up(runtime.parallel, "GOMP_parallel")) return true;
  const bool complete = look_up(runtime.team_size, "omp_get_max_threads") &&
                        look_up(runtime.thread_number, "omp_get_thread_num") &&
                        look_up(runtime.release_threads, "omp_pause_resource_all");
  if (complete && !may_be_forked() && pthread_atfork(before_fork, nullptr, in_child) == 0) found = &runtime;
  return false;
}

}  // namespace

const OpenMp* OpenMp::find() {
  if (const OpenMp* runtime = found) return runtime;
  const Clock::time_point now = Clock::now();
  Clock::time_point due = next_search;
  if (now >= due && next_search.compare_exchange_strong(due, Clock::time_point::max()) && search()) {
    next_search = now + kBetweenSearches;
  }
  return found;
}

void OpenMp::run(void (*work)(void*), void* data) const {
  has_team = true;
  // Asking for any other number than the program's own would make the runtime end and start threads.
  parallel(work, data, 0, 0);
}

}  // namespace tw::runtime
