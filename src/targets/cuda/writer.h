#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "analysis/effects.h"
#include "analysis/facts.h"
#include "ir/walk.h"
#include "targets/cuda/code.h"
#include "targets/cxx/lines.h"

namespace tw::cuda {

/// The state of printing one kernel's body.
struct Writer : Lines {
  Writer(Unit& unit, const Function& function, const Kernel& kernel);

  Unit& unit;
  const Function& function;
  const Kernel& kernel;
  Names names;
  /// What holds at the statement being printed, and where that came from.
  Facts facts;
  Span span;

  /// What the kernel may write, through tensor maps too.
  BufferSet written;
  /// Locals that are declared as `u32` words, whatever their type: see `memory.h`.
  BufferSet packed;
  /// Locals whose address is taken.
  BufferSet escaped;
  std::unordered_map<Buffer, int64_t> shared_offsets;
  /// The load of a local that stands for each vector variable.
  Substitution vector_vars;
  /// Inside a `While`, which may be waiting for another thread's store.
  bool polling = false;

  /// The prologue declares these only if the body has asked for them.
  Var warp;
  bool uses_warp = false;
  bool uses_shared_address = false;
  bool uses_descriptor_base = false;
  BufferSet shared_pointers;

  void statement(const Code& code) { line("{};", code.text); }
  /// An `asm` statement without operands that memory accesses do not cross.
  void ptx(std::string_view instruction) { line(R"(asm volatile("{};" ::: "memory");)", instruction); }
  /// Prints `body`, under an `if` unless the condition is the constant true.
  void guarded(const Expr& condition, const std::function<void()>& body);
};

}  // namespace tw::cuda
