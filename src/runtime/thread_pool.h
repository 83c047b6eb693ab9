#pragma once

#include <functional>

namespace tw::runtime {

/// How many threads CPU kernels use: `OMP_NUM_THREADS`, or else one for each core that the process may run on.
int thread_count();

/// Runs `work` on the calling thread, and beside it on each of the pool's threads that gets there before it ends. So
/// `work` must take its items from a shared queue, and must not throw. While the pool is busy, the caller works alone.
/// The pool starts on first use, and again in a forked child.
void run_on_all_threads(const std::function<void()>& work);

}  // namespace tw::runtime
