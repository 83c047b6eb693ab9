#pragma once

#include <string_view>
#include <vector>

#include "ir/buffer.h"
#include "support/tensor_map.h"

// GPU instructions. Each means what the PTX instruction of that name means. Memory and register operands are places:
// the first of the consecutive elements that the instruction touches. An mbarrier is a U64 element in shared memory.

namespace tw {

enum class Opcode : uint8_t {
  /// (barrier, count)
  MbarrierInit,
  /// (barrier)
  MbarrierArrive,
  /// (barrier, rank): arrives at that barrier in the cluster's block `rank`.
  MbarrierArriveRemote,
  /// (barrier, bytes): `mbarrier.arrive.expect_tx`.
  MbarrierArriveExpect,
  /// (barrier, bytes): `mbarrier.expect_tx`, which does not arrive.
  MbarrierExpect,
  /// (barrier, parity): blocks until the phase of that parity has ended.
  MbarrierWait,
  FenceMbarrierInit,
  /// `fence.proxy.async.shared::cta`.
  FenceProxyAsync,
  /// `barrier.cluster.arrive`, then `barrier.cluster.wait`, by every thread of the cluster; not `.aligned`.
  ClusterSync,
  SyncWarp,
  /// (barrier number, threads): `bar.arrive`, which counts at a numbered `Barrier` and does not wait.
  BarrierArrive,
  /// `griddepcontrol.wait`: until the stream's earlier kernels have ended and their writes are visible.
  AwaitEarlierKernels,

  /// (shared, global, constant bytes): writes zeros, and reads nothing, where the global place's mask is false.
  CpAsync,
  CpAsyncCommit,
  /// (constant number of groups that may stay pending)
  CpAsyncWait,
  /// (barrier): `cp.async.mbarrier.arrive` without `.noinc`, so it holds the phase open until this thread's copies
  /// land.
  CpAsyncArrive,

  /// (constant index of a tensor map)
  PrefetchTensorMap,
  BulkCommit,
  /// (constant number of groups that may stay pending): `cp.async.bulk.wait_group.read`.
  BulkWaitRead,
  /// The same without `.read`: the stores have also reached global memory.
  BulkWait,

  /// (registers, shared row, constant count of matrices, constant transposed), `.m8n8.b16`.
  LoadMatrix,
  StoreMatrix,
  /// (accumulator, a, b): `mma.sync.m16n8k*.row.col` in place, where k spans 32 bytes. The places' buffers give the
  /// types. Before sm_90, one of float64 stands for two `m8n8k4`.
  Mma,
  /// (accumulator, a, first half of b, second half of b, U32 metadata): `mma.sp::ordered_metadata` with selector 0,
  /// where k spans 64 bytes of b.
  MmaSparse,

  WgmmaFence,
  WgmmaCommit,
  /// (constant number of batches that may stay pending)
  WgmmaWait,
  /// (first element of a local buffer[, 1 to rewrite each register]): the CUDA compiler moves no access of it across.
  PinRegisters,

  /// (value, lane mask) and (value, lane), over a full warp, for any element type. Both define `result`.
  ShuffleXor,
  Shuffle,
};

std::string_view name_of(Opcode opcode);

struct Instruction {
  Opcode opcode = Opcode::SyncWarp;
  std::vector<Expr> args;
  Var result;
};

/// A `CUtensorMap`, encoded at launch. Lists start with the contiguous dimension. Loads past an edge give zeros.
struct TensorMap {
  Buffer tensor;
  std::vector<Expr> extents;
  /// In elements; the first is 1.
  std::vector<Expr> strides;
  std::vector<int64_t> box;
  /// 0, 32, 64 or 128.
  int swizzle_bytes = 0;
  /// In im2col mode, one for each dimension but the first and the last. `box` then holds channels and pixels.
  std::vector<PixelWalk> walks;
};

/// `cp.async.bulk.tensor`: a load completes on `barrier`, and a store, which has none, joins the thread's bulk group.
struct TensorCopy {
  /// The index of a tensor map in the kernel's launch.
  int map = 0;
  /// I32, in the map's order.
  std::vector<Expr> coordinates;
  Expr shared;  ///< If null, so is `barrier`, and the box is only prefetched into L2.
  Expr barrier;
  /// A bit for each block of the cluster that receives the load, or 0 for this block alone.
  int multicast = 0;
  /// A store that adds atomically: `cp.reduce.async.bulk.tensor`.
  bool adds = false;
  /// If not null, a Bool that says whether L2 should drop the loaded lines before any others.
  Expr evict_first;
  /// I32, one for each of the map's walks: added to the position of every pixel.
  std::vector<Expr> offsets;
};

/// The fields of a wgmma matrix descriptor, in bytes.
struct MatrixOperand {
  /// The unswizzled start in shared memory, or, for an A held in registers, its first element in a local buffer.
  Expr start;
  int64_t leading_offset = 0;
  int64_t stride_offset = 0;
  /// 0, 32, 64 or 128.
  int swizzle_bytes = 0;
  /// M or N, not K, is the contiguous axis.
  bool transposed = false;
};

/// `wgmma.mma_async.m64n{n}k*`, where k spans 32 bytes. The places' buffers give the types.
struct Wgmma {
  Expr accumulator;
  int n = 0;
  MatrixOperand a;
  MatrixOperand b;
  /// Bool: `scale-d`.
  Expr accumulate;
  /// If not null, a U32 that makes this `wgmma.mma_async.sp`, where k spans 32 bytes of a and 64 of b.
  Expr metadata;
  /// For 16-bit types, which pair of each four lanes gives the metadata.
  int selector = 0;
};

}  // namespace tw
