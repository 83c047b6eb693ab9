#pragma once

#include <cstdint>
#include <string>

// The machine's CUDA devices. The driver is loaded on first use; where there is none, these throw a `DeviceError`.

namespace tw::runtime {

struct CudaDevice {
  std::string name;
  /// Such as 90.
  int capability = 0;
  int multiprocessors = 0;
  /// The most that one block may use.
  int64_t shared_bytes = 0;
};

/// Whether there is a driver and a device. Never throws.
bool has_cuda_device();
/// The device of the thread's current context, or else the first.
int current_cuda_device();
CudaDevice query_cuda_device(int ordinal);
/// Waits for the work in a stream of that device.
void synchronize_cuda_stream(int ordinal, void* stream);

}  // namespace tw::runtime
