#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/verifier.h"

namespace tw {

/// Choices of the GPU planner that a user may make in its place. One that the kernel cannot honour is left to the
/// planner.
struct PlanOverrides {
  std::optional<int64_t> threads;
  std::optional<int64_t> stages;
  std::optional<int64_t> cluster;
  std::optional<int64_t> blocks_per_multiprocessor;
  /// Rows of tiles in a band of the block order.
  std::optional<int64_t> band;
  /// The most that a thread may use, in CUDA code.
  std::optional<int64_t> registers;
  /// The most that a thread moves to or from global memory at once, unless one element is more.
  std::optional<int64_t> vector_bytes;
};

struct Options {
  bool fast_math = false;
  /// Multiply float32 tiles as TF32.
  bool tf32 = false;
  /// Multiply float32 tiles through three TF32 products, where that is faster than scalar multiply-adds.
  bool split_float32 = true;
  /// Leave the running sums of float8 products in the tensor cores, which keep about 14 bits of them.
  bool fast_float8_sums = false;

  bool use_tensor_cores = true;
  bool use_wgmma = true;
  bool use_tma = true;
  bool specialize_warps = true;
  bool persistent = true;
  /// Let consumer warpgroups issue their products in turn.
  bool take_turns = true;
  /// Let a kernel start while the one before it drains.
  bool overlap_launches = true;
  /// Merge neighbouring blocks and loop steps where the program cannot tell.
  bool widen_tiles = true;
  /// If off, GPU code unrolls only the loops that index registers.
  bool unroll_loops = true;
  PlanOverrides plan;
  /// Run the verifier after each pass.
  bool verify = false;
  /// Add a note with the topic "picture" for each fragment: its name, a newline, then a drawing of its layout.
  bool draw_layouts = false;
};

/// A line of `kernel.explain()`: a choice made, or a fast path not taken and why.
struct Note {
  Span span;
  /// One word, such as "gemm", "copy" or "pipeline".
  std::string topic;
  std::string text;
};

/// What the passes of one compile share.
struct Context {
  Options options;
  std::vector<Note> notes;
  /// If set, sees the kernel after each pass.
  std::function<void(std::string_view pass, const Kernel& kernel)> observer;

  void note(const Span& span, std::string topic, std::string text);
  /// Every pass table calls this after each pass: it tells the observer, and verifies if asked to.
  void after_pass(std::string_view pass, const Function& function, const Kernel& kernel, Level level) const;
};

}  // namespace tw
