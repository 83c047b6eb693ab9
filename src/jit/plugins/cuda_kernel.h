#pragma once

#include <map>
#include <shared_mutex>

#include "jit/jit_compiler.hpp"
#include "jit/plugins/ptx_entry.h"
#include "runtime/launch_plan.h"

namespace tilewright::jit {

class CudaKernel::Code {
 public:
  /// `image` is a cubin or PTX. Refuses a kernel with a parameter that no `KernelArgument` can give.
  Code(tw::jit::PtxEntry entry, std::string image, std::string architecture);

  void launch(const KernelLaunch& launch, const std::vector<KernelArgument>& arguments, void* stream) const;
  /// Has the driver load the code onto a device now, which is when it finds the faults of PTX.
  void load(int device) const;

 private:
  [[nodiscard]] uint64_t bits_of(size_t parameter, const KernelArgument& argument) const;
  [[nodiscard]] const tw::runtime::Executable& executable_for(int threads, size_t shared_bytes) const;

  tw::jit::PtxEntry entry_;
  std::string image_;
  std::string architecture_;
  /// The kernel's parameters, then the grid's three extents, which the kernel is not given.
  tw::runtime::Signature signature_;
  mutable std::shared_mutex mutex_;
  /// A launch plan fixes the threads and the shared memory.
  mutable std::map<std::pair<int, size_t>, std::unique_ptr<tw::runtime::Executable>> executables_;
};

/// Fails with CUDA_ERROR unless tensors are on a GPU.
void require_gpu_for_cuda_code();

}  // namespace tilewright::jit
