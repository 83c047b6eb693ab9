#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "data/tensor.hpp"
#include "util/status_code.hpp"

// Users' own CUDA source and PTX.

namespace tilewright::jit {

/// A tensor, a device pointer or a number. A number is converted to its parameter's type, if that is of its kind.
struct KernelArgument {
  enum class Kind : std::uint8_t { Address, Integer, Real };

  // NOLINTBEGIN(google-explicit-constructor)
  KernelArgument(const TensorBase& tensor) : address(tensor.address()), device(tensor.device()) {}
  KernelArgument(const void* pointer) : address(pointer) {}
  template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
  KernelArgument(T number) : kind(Kind::Integer), integer(static_cast<std::int64_t>(number)) {}
  KernelArgument(double number) : kind(Kind::Real), real(number) {}
  // NOLINTEND(google-explicit-constructor)

  Kind kind = Kind::Address;
  const void* address = nullptr;
  /// A tensor's CUDA device, or -1.
  int device = -1;
  std::int64_t integer = 0;
  double real = 0;
};

/// Blocks have one dimension, and the grid up to three. An empty grid runs nothing.
struct KernelLaunch {
  std::size_t blocks = 1;
  int threads = 256;
  /// Of dynamic shared memory.
  std::size_t shared_bytes = 0;
  std::size_t blocks_y = 1;
  std::size_t blocks_z = 1;
};

/// One `__global__` function. Copies share the code, and any number of threads may launch it at once.
class CudaKernel {
 public:
  class Code;

  CudaKernel() = default;
  explicit CudaKernel(std::shared_ptr<const Code> code) : code_(std::move(code)) {}

  explicit operator bool() const { return code_ != nullptr; }
  /// Checks the arguments against the kernel's parameters, and does not wait for it. `stream` is a `cudaStream_t`.
  StatusCode Launch(const KernelLaunch& launch, const std::vector<KernelArgument>& arguments,
                    void* stream = nullptr) const;

 private:
  std::shared_ptr<const Code> code_;
};

struct JITCompileResult {
  bool success = false;
  StatusCode status = StatusCode::NOT_COMPILED;
  CudaKernel kernel;
  std::string ptx_code;
  std::string error_message;
  /// What it took to get the kernel, from the compiler or the cache.
  double compilation_time_ms = 0;
};

struct JITCompileError {
  std::string error_message;
  /// The CUDA source or PTX, if the user gave any.
  std::string kernel_code;
  std::vector<std::string> compile_options;
  std::chrono::system_clock::time_point timestamp;
};

/// Compiles under `GlobalJITConfig`: with its cache, timeout, limit on threads and debug mode.
class JITCompiler {
 public:
  /// For the current GPU.
  JITCompiler() = default;
  /// For an architecture such as "sm_90a", which needs no GPU.
  explicit JITCompiler(std::string architecture) : architecture_(std::move(architecture)) {}

  /// `name` may be empty if the code has just one kernel. `options` are NVRTC's.
  JITCompileResult CompileKernel(const std::string& code, const std::string& name,
                                 const std::vector<std::string>& options = {}) const;
  /// Needs a GPU, whose driver compiles the PTX.
  JITCompileResult LoadKernelFromPTX(const std::string& ptx, const std::string& name) const;

  /// The latest 64 failures of the whole process, wrappers' included, the oldest first.
  std::vector<JITCompileError> GetCompileErrors() const;
  void ClearCompileErrors() const;

 private:
  std::string architecture_;
};

}  // namespace tilewright::jit
