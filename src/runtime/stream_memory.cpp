#include "runtime/stream_memory.h"

#include <array>
#include <mutex>

namespace tw::runtime {
namespace {

constexpr uint64_t kKeptScratchBytes = uint64_t{256} << 20;

/// The device's own pool gives its memory back at every wait, which makes the next call map it again.
CUmemoryPool make_scratch_pool(int ordinal) {
  const CudaDriver& driver = cuda_driver();
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = ordinal;
  CUmemoryPool pool = nullptr;
  cuuint64_t kept_bytes = kKeptScratchBytes;
  // The first call may be part of a graph, whose capture would otherwise forbid this.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver.cuThreadExchangeStreamCaptureMode(&mode);
  CUresult result = driver.cuMemPoolCreate(&pool, &properties);
  if (result == CUDA_SUCCESS)
    result = driver.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes);
  driver.cuThreadExchangeStreamCaptureMode(&mode);
  driver.check(result, "making a pool for scratch tensors");
  return pool;
}

CUmemoryPool scratch_pool(int ordinal) {
  static std::mutex mutex;
  static std::array<CUmemoryPool, kMaxCudaDevices> pools{};
  const std::lock_guard lock(mutex);
  if (pools[ordinal] == nullptr) pools[ordinal] = make_scratch_pool(ordinal);
  return pools[ordinal];
}

}  // namespace

StreamMemory::StreamMemory(int64_t bytes, int ordinal, CUstream stream) : stream_(stream) {
  if (bytes == 0) return;
  driver_.check(driver_.cuMemAllocFromPoolAsync(&address_, bytes, scratch_pool(ordinal), stream),
                "allocating scratch tensors");
}

}  // namespace tw::runtime
