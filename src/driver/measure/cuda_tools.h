#pragma once

#include <exception>
#include <memory>

#include "runtime/cuda_driver.h"

namespace tw::driver {

/// The driver's functions that measuring needs and launching does not.
struct CudaTools {
  const runtime::CudaDriver& driver = runtime::cuda_driver();

  TW_IMPORT(driver.library, cuMemAlloc);
  TW_IMPORT(driver.library, cuMemFree);
  TW_IMPORT(driver.library, cuMemcpyAsync);
  TW_IMPORT(driver.library, cuMemsetD8Async);
  TW_IMPORT(driver.library, cuMemsetD32Async);
  TW_IMPORT(driver.library, cuEventCreate);
  TW_IMPORT(driver.library, cuEventDestroy);
  TW_IMPORT(driver.library, cuEventRecord);
  TW_IMPORT(driver.library, cuEventElapsedTime);
  TW_IMPORT(driver.library, cuStreamCreate);
  TW_IMPORT(driver.library, cuStreamDestroy);
  TW_IMPORT(driver.library, cuStreamBeginCapture);
  TW_IMPORT(driver.library, cuStreamEndCapture);
  TW_IMPORT(driver.library, cuGraphGetNodes);
  TW_IMPORT(driver.library, cuGraphInstantiateWithFlags);
  TW_IMPORT(driver.library, cuGraphLaunch);
  TW_IMPORT(driver.library, cuGraphExecDestroy);
  TW_IMPORT(driver.library, cuGraphDestroy);
  TW_IMPORT(driver.library, cuCtxSynchronize);

  void check(CUresult result, std::string_view doing) const { driver.check(result, doing); }
  /// For every stream of the current context.
  void wait() const { check(cuCtxSynchronize(), "running a kernel"); }
};

inline const CudaTools& cuda_tools() {
  static const CudaTools tools;
  return tools;
}

/// Owns one of the driver's objects, given the function that destroys it.
template <class Handle>
using CudaOwner = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

/// Records what `work` puts in the stream, which must not be the default one, and runs none of it.
template <class Work>
CudaOwner<CUgraph> capture_graph(CUstream stream, const Work& work) {
  const CudaTools& cuda = cuda_tools();
  // The relaxed mode lets an array library's allocator ask the driver for memory meanwhile.
  cuda.check(cuda.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "capturing a graph");
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph captured = nullptr;
  const CUresult ended = cuda.cuStreamEndCapture(stream, &captured);
  CudaOwner<CUgraph> graph(captured, cuda.cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  cuda.check(ended, "capturing a graph");
  return graph;
}

/// Requires: a context is current, now and when the memory is freed.
inline std::shared_ptr<void> allocate_on_device(int64_t bytes) {
  CUdeviceptr address = 0;
  cuda_tools().check(cuda_tools().cuMemAlloc(&address, bytes), "allocating " + std::to_string(bytes) + " bytes");
  return {reinterpret_cast<void*>(address),
          [](void* memory) { cuda_tools().cuMemFree(reinterpret_cast<CUdeviceptr>(memory)); }};
}

}  // namespace tw::driver
