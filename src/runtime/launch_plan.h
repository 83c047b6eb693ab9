#pragma once

#include <string>
#include <vector>

#include "runtime/call.h"
#include "support/tensor_map.h"

namespace tw::runtime {

/// A global tensor that lives for one call.
struct ScratchPlan {
  std::string name;
  DType dtype = DType::F32;
  std::vector<Formula> shape;
};

/// A `CUtensorMap`. Lists start with the contiguous dimension.
struct TensorMapPlan {
  /// The index of a parameter, or of a scratch tensor counted on from the parameters.
  size_t tensor = 0;
  DType dtype = DType::F32;
  std::vector<Formula> extents;
  /// In elements.
  std::vector<Formula> strides;
  std::vector<int64_t> box;
  int swizzle_bytes = 0;
  /// In im2col mode, one for each dimension but the first and the last. `box` then holds channels and pixels.
  std::vector<PixelWalk> walks;
};

struct KernelPlan {
  std::string name;
  /// One to three extents. Nothing is launched unless all are positive.
  std::vector<Formula> grid;

  // The rest is for GPUs.
  int threads = 0;
  int64_t shared_bytes = 0;
  int cluster = 1;
  /// Launch no more blocks than the device holds at once.
  bool persistent = false;
  /// It has a grid barrier, so all its blocks must be resident together.
  bool cooperative = false;
  /// It waits for the stream's earlier kernels itself, so it may start before they end.
  bool starts_early = false;
  std::vector<TensorMapPlan> tensor_maps;
};

/// What the host does for one call, as plain data.
struct LaunchPlan {
  std::vector<ScratchPlan> scratch;
  std::vector<KernelPlan> kernels;
};

using Grid = std::array<int64_t, 3>;
/// CUDA's limit on a grid's second and third extents.
constexpr int64_t kLongestLaterExtent = 65535;

/// Each kernel's grid, or nothing where it is empty. They are all worked out first, so that a refused call runs
/// nothing.
std::span<std::optional<Grid>> grids_of(const LaunchPlan& plan, Call& call);

/// What a kernel receives: a slot for each parameter, then each scratch tensor, then each symbol.
/// All scratch tensors lie in one allocation.
class KernelArguments {
 public:
  static constexpr int64_t kScratchAlignment = 256;

  KernelArguments(const LaunchPlan& plan, Call& call);

  [[nodiscard]] int64_t scratch_bytes() const { return scratch_bytes_; }
  /// Points the scratch tensors into `scratch_bytes()` at `address`. Call it once.
  void place_scratch(uint64_t address);
  [[nodiscard]] std::span<uint64_t> slots() const { return slots_; }

 private:
  std::span<uint64_t> slots_;
  std::span<uint64_t> scratch_;
  int64_t scratch_bytes_ = 0;
};

/// One variant of a kernel, ready to run. Any number of threads may launch it at once.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Requires: the call is finished. `stream` is a `CUstream`, which only CUDA code uses.
  virtual void launch(Call& call, void* stream) const = 0;
};

/// The checks and launches of a call, for people to read.
std::string describe(const Signature& signature, const LaunchPlan& plan);

}  // namespace tw::runtime
