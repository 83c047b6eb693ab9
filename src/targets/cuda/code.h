#pragma once

#include "targets/cxx/code.h"
#include "targets/cxx/integers.h"
#include "targets/cxx/names.h"
#include "targets/gpu/device.h"

// The pieces that CUDA source is put together from.

namespace tw::cuda {

using namespace cxx;

/// The `asm` constraint of a register that holds the type.
char constraint(DType dtype);
/// What the kernels of one translation unit share: the target, and the helpers that they have asked for.
class Unit : public Helpers {
 public:
  Unit(const gpu::Device& device, bool fast_math)
      : Helpers("__device__ __forceinline__", "tw_", true), device_(device), fast_math_(fast_math) {}

  [[nodiscard]] const gpu::Device& device() const { return device_; }
  [[nodiscard]] bool has(int capability) const { return device_.capability >= capability; }
  [[nodiscard]] bool fast_math() const { return fast_math_; }

  /// Calls a helper that is one PTX instruction without side effects, whose result is %0.
  Code pure_ptx(std::string_view name, std::string_view instruction, DType result, DType operand,
                const std::vector<Code>& args);
  /// The type aliases and the helpers.
  [[nodiscard]] std::string definitions() const;

 private:
  gpu::Device device_;
  bool fast_math_;
};

}  // namespace tw::cuda
