#pragma once

#include <cstdint>

namespace tw::gpu {

/// What a thread needs beside its fragments, for addresses and temporaries.
constexpr int64_t kWorkingRegisters = 32;

/// Registers for each thread of a block that has one producer warpgroup beside its consumers.
struct RegisterSplit {
  int launch = 0;
  int producer = 0;
  int consumer = 0;
};

/// `busy_producer` moves data itself, and needs more than one that only starts TMA.
RegisterSplit split_registers(int consumer_threads, int blocks_per_multiprocessor, bool busy_producer);

}  // namespace tw::gpu
