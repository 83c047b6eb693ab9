#pragma once

#include <cstdint>

#include "runtime/cuda_driver.h"

namespace tw::runtime {

/// Device memory that is allocated and freed in the order of a stream. Requires: the device's context is current.
class StreamMemory {
 public:
  StreamMemory(int64_t bytes, int ordinal, CUstream stream);
  StreamMemory(const StreamMemory&) = delete;
  StreamMemory& operator=(const StreamMemory&) = delete;
  ~StreamMemory() {
    if (address_ != 0) driver_.cuMemFreeAsync(address_, stream_);
  }

  [[nodiscard]] uint64_t address() const { return address_; }

 private:
  const CudaDriver& driver_ = cuda_driver();
  CUstream stream_;
  CUdeviceptr address_ = 0;
};

}  // namespace tw::runtime
