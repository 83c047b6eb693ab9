#pragma once

#include <string>
#include <variant>
#include <vector>

#include "ir/stmt.h"

namespace tw {

struct SharedPlacement {
  Buffer buffer;
  /// Bytes from the start of dynamic shared memory, which is aligned to 1024. Buffers may overlap.
  int64_t offset = 0;
};

/// What GPU lowering adds to a kernel.
struct GpuLaunch {
  int64_t shared_bytes = 0;
  std::vector<SharedPlacement> placements;
  std::vector<TensorMap> tensor_maps;
  /// Blocks in a cluster, along x. A program may also set this itself.
  int cluster = 1;
  /// The second argument of `__launch_bounds__`.
  int blocks_per_multiprocessor = 1;
  /// Not null for a persistent kernel. Its grid has one dimension, of which only as many whole clusters are launched as
  /// the device holds at once; this variable is the number of blocks launched.
  Var launched_blocks;
  /// It may start before the stream's earlier kernels end, so it awaits them before it touches global memory.
  bool starts_early = false;
};

/// One launch. Its body may use the function's parameters, symbols and scratch tensors.
struct Kernel {
  /// A C identifier, unique in its function.
  std::string name;
  Span span;
  /// One to three I32 extents over the function's symbols and scalar parameters, in x, y, z order.
  std::vector<Expr> grid;
  std::vector<Var> block_vars;
  int threads = 128;
  /// The thread's linear index in its block. Indices along x, y and z are expressions of it.
  Var thread;
  Block body;
  /// The user's own CUDA source.
  std::string imported_source;
  GpuLaunch launch;
  /// Not null if the program divides its work between an NPU's vector cores: the index of the one that runs. Each then
  /// has its own copy of the tiles that they use.
  Var vector_core;
};

/// A global tensor or a run-time scalar.
using Parameter = std::variant<Buffer, Var>;

/// What the launcher has checked before it picks the variant that was compiled under these assumptions.
struct Assumptions {
  /// Every tensor parameter starts on a multiple of 16 bytes, and none is empty. Scratch tensors are always aligned.
  bool aligned = false;
  /// No tensor parameter that is written overlaps another.
  bool disjoint = false;
  struct Multiple {
    Var symbol;
    int64_t of = 1;
  };
  std::vector<Multiple> multiples;
};

/// No I32 symbol or dimension exceeds this, so rounding one up to whole tiles cannot overflow.
constexpr int64_t kMaxDimension = (int64_t{1} << 31) - (int64_t{1} << 20);

struct Function {
  std::string name;
  Span span;
  std::vector<Parameter> parameters;
  /// Sizes and strides, never negative, that each call binds from its tensors.
  std::vector<Var> symbols;
  /// Global tensors that live for one call.
  std::vector<Buffer> scratch;
  /// Launched in order.
  std::vector<Kernel> kernels;
  Assumptions assumptions;
  /// Its results are defined by what its inputs held before the call, even where they share memory.
  bool is_functional = false;
  /// It was written for an NPU, which is therefore its target unless another is named.
  bool is_npu = false;
};

}  // namespace tw
