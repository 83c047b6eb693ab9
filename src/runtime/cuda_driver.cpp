#include "runtime/cuda_driver.h"

#include <array>
#include <atomic>

#include "runtime/cuda_device.h"
#include "support/error.h"

namespace tw::runtime {
namespace {

CUdevice device_handle(int ordinal) {
  CUdevice device = 0;
  cuda_driver().check(cuda_driver().cuDeviceGet(&device, ordinal), fmt::format("opening cuda:{}", ordinal));
  return device;
}

}  // namespace

void CudaDriver::check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS || cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    throw DeviceError(fmt::format("CUDA failed while {}: error {}", doing, static_cast<int>(result)));
  }
  throw DeviceError(fmt::format("CUDA failed while {}: {} ({})", doing, meaning, name));
}

const CudaDriver& cuda_driver() {
  static const CudaDriver driver = [] {
    CudaDriver loaded;
    loaded.check(loaded.cuInit(0), "starting the NVIDIA driver");
    return loaded;
  }();
  return driver;
}

CUcontext primary_context(int ordinal) {
  static std::array<std::atomic<CUcontext>, kMaxCudaDevices> contexts;
  if (ordinal < 0 || ordinal >= kMaxCudaDevices) {
    throw DeviceError(fmt::format("cuda:{} is not among the first {} devices", ordinal, kMaxCudaDevices));
  }
  CUcontext context = contexts[ordinal];
  if (context == nullptr) {
    // Threads that race here get the same context, which is kept for the life of the process.
    cuda_driver().check(cuda_driver().cuDevicePrimaryCtxRetain(&context, device_handle(ordinal)), "making a context");
    contexts[ordinal] = context;
  }
  return context;
}

ContextScope::ContextScope(CUcontext context) {
  driver_.check(driver_.cuCtxGetCurrent(&previous_), "reading the current context");
  switched_ = previous_ != context;
  if (switched_) driver_.check(driver_.cuCtxSetCurrent(context), "changing device");
}

ContextScope::~ContextScope() {
  if (switched_) driver_.cuCtxSetCurrent(previous_);
}

bool has_cuda_device() {
  static const bool found = [] {
    try {
      device_handle(0);
      return true;
    } catch (const DeviceError&) {
      return false;
    }
  }();
  return found;
}

int current_cuda_device() {
  const CudaDriver& driver = cuda_driver();
  CUcontext context = nullptr;
  CUdevice device = 0;
  // Asking for the device with no context is an error, which sanitizers report.
  driver.check(driver.cuCtxGetCurrent(&context), "finding the current context");
  if (context != nullptr) driver.check(driver.cuCtxGetDevice(&device), "finding the current device");
  return device;
}

CudaDevice query_cuda_device(int ordinal) {
  const CudaDriver& driver = cuda_driver();
  const CUdevice device = device_handle(ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver.check(driver.cuDeviceGetAttribute(&value, which, device), "reading a device's limits");
    return value;
  };
  std::array<char, 256> name{};
  driver.check(driver.cuDeviceGetName(name.data(), name.size(), device), "reading a device's name");
  return {
      .name = name.data(),
      .capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
  };
}

void synchronize_cuda_stream(int ordinal, void* stream) {
  const ContextScope scope(primary_context(ordinal));
  cuda_driver().check(cuda_driver().cuStreamSynchronize(static_cast<CUstream>(stream)), "waiting for a kernel");
}

}  // namespace tw::runtime
