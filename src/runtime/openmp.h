#pragma once

namespace tw::runtime {

/// The OpenMP runtime of the program that we are part of, such as PyTorch's. Its threads spin for milliseconds after
/// each piece of work, so any others would have to fight them for the cores. We find it by name, and do not link to it.
struct OpenMp {
  /// Null if there is none, or it is not safe to use. One that is loaded later is found a few milliseconds after.
  static const OpenMp* find();

  /// Calls `work` on each thread of the caller's team, and waits for them all.
  void run(void (*work)(void*), void* data) const;

  int (*team_size)() = nullptr;
  int (*thread_number)() = nullptr;
  void (*parallel)(void (*work)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*release_threads)(int kind) = nullptr;
};

}  // namespace tw::runtime
