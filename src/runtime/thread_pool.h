#pragma once

#include <functional>

namespace tw::runtime {

/// How many threads CPU kernels use. If the program has an OpenMP runtime, that decides. Otherwise it is
/// `OMP_NUM_THREADS`, or else one for each core that the process may run on.
int thread_count();

/// Runs `work(0)` on the calling thread, and beside it `work(i)` on each other thread that gets there before it ends.
/// So `work` must take its items from a shared queue, and must not throw. A thread keeps its number from call to call.
/// While the threads are busy, the caller works alone. They start on first use, and again in a forked child.
void run_on_all_threads(const std::function<void(int)>& work);

}  // namespace tw::runtime
