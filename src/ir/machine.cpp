#include "ir/machine.h"

#include "support/error.h"

namespace tw {

std::string_view name_of(Opcode opcode) {
  switch (opcode) {
    case Opcode::MbarrierInit:
      return "mbarrier_init";
    case Opcode::MbarrierArrive:
      return "mbarrier_arrive";
    case Opcode::MbarrierArriveRemote:
      return "mbarrier_arrive_remote";
    case Opcode::MbarrierArriveExpect:
      return "mbarrier_arrive_expect";
    case Opcode::MbarrierExpect:
      return "mbarrier_expect";
    case Opcode::MbarrierWait:
      return "mbarrier_wait";
    case Opcode::FenceMbarrierInit:
      return "fence_mbarrier_init";
    case Opcode::FenceProxyAsync:
      return "fence_proxy_async";
    case Opcode::ClusterSync:
      return "cluster_sync";
    case Opcode::SyncWarp:
      return "sync_warp";
    case Opcode::BarrierArrive:
      return "barrier_arrive";
    case Opcode::AwaitEarlierKernels:
      return "await_earlier_kernels";

    case Opcode::CpAsync:
      return "cp_async";
    case Opcode::CpAsyncCommit:
      return "cp_async_commit";
    case Opcode::CpAsyncWait:
      return "cp_async_wait";
    case Opcode::CpAsyncArrive:
      return "cp_async_arrive";
    case Opcode::PrefetchTensorMap:
      return "prefetch_tensor_map";
    case Opcode::BulkCommit:
      return "bulk_commit";
    case Opcode::BulkWaitRead:
      return "bulk_wait_read";
    case Opcode::BulkWait:
      return "bulk_wait";
    case Opcode::LoadMatrix:
      return "load_matrix";
    case Opcode::StoreMatrix:
      return "store_matrix";
    case Opcode::Mma:
      return "mma";
    case Opcode::MmaSparse:
      return "mma_sparse";
    case Opcode::WgmmaFence:
      return "wgmma_fence";
    case Opcode::WgmmaCommit:
      return "wgmma_commit";
    case Opcode::WgmmaWait:
      return "wgmma_wait";
    case Opcode::PinRegisters:
      return "pin_registers";
    case Opcode::ShuffleXor:
      return "shuffle_xor";
    case Opcode::Shuffle:
      return "shuffle";
  }
  internal_error("unknown opcode");
}

}  // namespace tw
