#pragma once

#include "ir/function.h"
#include "targets/llvm/machine.h"
#include "targets/llvm/writer.h"

namespace tw::llvm {

/// All that differs between the LLVM IR for one maker's GPUs and another's. What a GPU lacks is refused at `span`.
class Dialect {
 public:
  virtual ~Dialect() = default;

  /// The kernel's function header, as `Writer::set_header` takes it.
  virtual std::string header(Writer& out, const Kernel& kernel, const std::string& parameters) const = 0;
  virtual Value thread_index(Writer& out) const = 0;
  virtual Value block_index(Writer& out, int axis) const = 0;

  /// The start of the block's shared memory, in address space 3.
  virtual Value shared_memory(Writer& out, const Kernel& kernel) const = 0;
  /// The address space of a thread's own memory.
  [[nodiscard]] virtual int private_space() const = 0;
  /// What comes before the ordering of an atomic that all the GPU's threads must see.
  [[nodiscard]] virtual std::string_view device_scope() const = 0;
  /// Orders this thread's accesses, as all the GPU's threads see them.
  virtual void fence(Writer& out) const = 0;

  virtual void block_barrier(Writer& out) const = 0;
  virtual void named_barrier(Writer& out, const Value& id, const Value& threads, const Span& span) const = 0;
  /// Run by one thread of each block: waits until all have come here.
  virtual void await_grid(Writer& out, const Span& span) const = 0;
  /// The `i32` that the lane `thread ^ mask` of this warp gives.
  virtual Value shuffle_xor(Writer& out, const Value& word, const Value& mask) const = 0;

  /// The symbol for a function of the C mathematics library.
  [[nodiscard]] virtual std::string math_symbol(const std::string& function, const Span& span) const = 0;
  /// `values` points to the format's values, 8 bytes each.
  virtual void print(Writer& out, const std::string& format, const Value& values, const Span& span) const = 0;
  /// Stops the launch.
  virtual void fail(Writer& out, const std::string& message, const std::string& function, const Span& span) const = 0;
};

const Dialect& nvptx_dialect();
const Dialect& amdgpu_dialect();

inline const Dialect& dialect_of(const Machine& gpu) { return gpu.is_nvptx() ? nvptx_dialect() : amdgpu_dialect(); }

}  // namespace tw::llvm
