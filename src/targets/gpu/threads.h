#pragma once

#include <functional>

#include "ir/stmt.h"

namespace tw::gpu {

constexpr int kRegisterFile = 65536;

/// 32-bit words of fragments that are live between two statements, at the worst point.
int64_t peak_fragment_words(const Block& body);
int64_t peak_fragment_words(const Block& body, const std::function<int64_t(const Buffer&)>& words_of);

/// Whether that many consumers, beside a producer, can hold the fragments in registers.
bool fragments_fit(int64_t words, int threads, int blocks_per_multiprocessor = 1);

/// The largest N of one wgmma. ptxas needs its accumulators to fit the registers that a thread has at launch.
int64_t widest_wgmma(int threads, int blocks_per_multiprocessor);

/// Registers for each thread of a block that has one producer warpgroup beside its consumers.
struct RegisterSplit {
  int launch = 0;
  int producer = 0;
  int consumer = 0;
};

/// `busy_producer` moves data itself, and needs more than one that only starts TMA.
RegisterSplit split_registers(int consumer_threads, int blocks_per_multiprocessor, bool busy_producer);

}  // namespace tw::gpu
