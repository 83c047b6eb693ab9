#include "jit/hardware_spec.hpp"

#include <unistd.h>

#include "jit/dispatch.h"
#include "runtime/cuda_device.h"
#include "runtime/cuda_driver.h"
#include "runtime/thread_pool.h"

namespace tilewright::jit {
namespace {

HardwareSpec cpu_spec() {
  HardwareSpec spec;
  spec.gpu_name = "CPU";
  spec.num_sms = tw::runtime::thread_count();
  spec.max_threads_per_block = 1;
  spec.total_global_memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return spec;
}

HardwareSpec gpu_spec(int ordinal) {
  struct MemoryQuery {
    const tw::runtime::CudaDriver& driver = tw::runtime::cuda_driver();
    TW_IMPORT(driver.library, cuDeviceTotalMem);
  };
  const MemoryQuery query;
  const tw::runtime::CudaDriver& driver = query.driver;
  CUdevice handle = 0;
  driver.check(driver.cuDeviceGet(&handle, ordinal), "opening a device");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver.check(driver.cuDeviceGetAttribute(&value, which, handle), "reading a device's limits");
    return value;
  };
  const tw::runtime::CudaDevice device = tw::runtime::query_cuda_device(ordinal);
  HardwareSpec spec;
  spec.gpu_name = device.name;
  spec.compute_capability_major = device.capability / 10;
  spec.compute_capability_minor = device.capability % 10;
  spec.num_sms = device.multiprocessors;
  spec.max_threads_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  spec.max_shared_memory_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  driver.check(query.cuDeviceTotalMem(&spec.total_global_memory, handle), "reading the size of a device's memory");
  spec.supports_tensor_core = spec.compute_capability_major >= 7;
  spec.supports_tma = spec.compute_capability_major >= 9;
  return spec;
}

}  // namespace

HardwareSpec GetHardwareSpec() {
  const DLDevice device = tw::jit::current_device();
  return device.device_type == kDLCUDA ? gpu_spec(device.device_id) : cpu_spec();
}

}  // namespace tilewright::jit
