#include "analysis/effects.h"
#include "support/error.h"
#include "targets/gpu/print_call.h"
#include "targets/llvm/dialect.h"
#include "targets/llvm/emit.h"
#include "targets/llvm/intrinsics.h"
#include "targets/llvm/statements.h"

namespace tw::llvm {
namespace {

/// Writes one kernel. Every pointer is cast to the generic address space, from which LLVM infers the real ones again.
class KernelEmitter final : public Statements {
 public:
  KernelEmitter(Writer& out, const Machine& machine, const Function& function, const Kernel& kernel,
                std::set<std::string>& math_functions)
      : Statements(out, machine), dialect_(dialect_of(machine)), function_(function), kernel_(kernel) {
    values_.operations().set_math_symbols([this, &math_functions](const std::string& name) {
      math_functions.insert(name);
      return dialect_.math_symbol(name, span_);
    });
  }

  void emit_kernel() {
    ensure(!kernel_.launch.launched_blocks && kernel_.launch.cluster == 1, "the launch is not a general one");
    out_.begin_function({});
    out_.set_header(dialect_.header(out_, kernel_, bind_parameters()));
    bind_indices();
    bind_shared_buffers();
    emit_block(kernel_.body);
    out_.line("ret void");
    out_.end_function();
  }

 private:
  Value generic(const Value& pointer) { return out_.convert("addrspacecast", pointer, "ptr"); }

  /// Gives their declarations.
  std::string bind_parameters() {
    const BufferSet written = effects_of(kernel_.body).writes;
    std::string list;
    int count = 0;
    const auto add = [&](const Type& type, std::string_view attributes) {
      Value parameter{type, fmt::format("%argument{}", count++)};
      list += fmt::format("{}{} {}{}", list.empty() ? "" : ", ", type.text(), attributes, parameter.name);
      return parameter;
    };
    const auto add_tensor = [&](const Buffer& tensor) {
      // For a tensor that threads write, the promise would let LLVM move its accesses across barriers.
      const bool read_only = function_.assumptions.disjoint && !may_alias(function_, tensor, written);
      return generic(add({"ptr addrspace(1)"}, read_only ? "noalias readonly " : ""));
    };
    bind_arguments(function_, add_tensor, [&](const Type& type) { return add(type, ""); });
    return list;
  }

  void bind_indices() {
    for (int axis = 0; axis < std::ssize(kernel_.block_vars); ++axis) {
      values_.bind(kernel_.block_vars[axis], dialect_.block_index(out_, axis));
    }
    const Value thread = dialect_.thread_index(out_);
    out_.call({"void"}, "llvm.assume", {out_.compare("icmp ult", thread, int32(kernel_.threads))});
    values_.bind(kernel_.thread, thread);
  }

  void bind_shared_buffers() {
    if (kernel_.launch.placements.empty()) return;
    const Value base = generic(dialect_.shared_memory(out_, kernel_));
    for (const auto& [buffer, offset] : kernel_.launch.placements) {
      values_.bind(pointer_var(buffer), out_.offset("i8", base, int64(offset)));
    }
  }

  Value allocate(int64_t size) override {
    const int space = dialect_.private_space();
    const Type type{space == 0 ? "ptr" : fmt::format("ptr addrspace({})", space)};
    return out_.at_entry(
        [&] { return generic(out_.define(type, "alloca [{} x i8], align 16, addrspace({})", size, space)); });
  }

  void emit_allocation(const Buffer& buffer) override {
    if (buffer->scope != Scope::Shared) Statements::emit_allocation(buffer);
  }

  /// Locals stay in registers only if the loops that index them are unrolled.
  [[nodiscard]] std::string_view hint_for(LoopKind kind) const override {
    if (kind == LoopKind::Serial) return {};
    return kind == LoopKind::Pipelined ? "llvm.loop.unroll.disable" : "llvm.loop.unroll.enable";
  }

  void emit_failure(const Assert& check) override { dialect_.fail(out_, check.message, function_.name, span_); }

  void emit_print(const Print& print) override {
    const gpu::PrintCall call = gpu::print_call(print, span_);
    const Value values = allocate(8 * std::ssize(call.values));
    for (int64_t i = 0; i < std::ssize(call.values); ++i) {
      out_.store(values_.evaluate(call.values[i]), out_.offset("i64", values, int64(i)), 8);
    }
    dialect_.print(out_, call.format, values, span_);
  }

  void emit_barrier(const Barrier& barrier) override {
    if (!barrier.id || is_int(barrier.count, kernel_.threads)) return dialect_.block_barrier(out_);
    const Value id = values_.evaluate(barrier.id);
    dialect_.named_barrier(out_, id, values_.evaluate(barrier.count), span_);
  }

  void emit_grid_barrier() override {
    dialect_.block_barrier(out_);
    out_.when(values_.evaluate(eq(kernel_.thread, 0)), [&] { dialect_.await_grid(out_, span_); });
    dialect_.block_barrier(out_);
  }

  void emit_instruction(const Instruction& instruction) override {
    if (instruction.opcode != Opcode::ShuffleXor) return Statements::emit_instruction(instruction);
    const Value value = values_.evaluate(instruction.args[0]);
    const Value mask = values_.evaluate(instruction.args[1]);
    const DType dtype = instruction.result->dtype;
    define(instruction.result,
           out_.by_lanes(value.type, [&](int lane) { return shuffle(dtype, out_.lane(value, lane), mask); }));
  }

  /// Shuffles move 32 bits at a time.
  Value shuffle(DType dtype, const Value& value, const Value& mask) {
    const std::string own = value.type.element;
    if (bits(dtype) < 32) {
      return out_.convert("trunc", dialect_.shuffle_xor(out_, out_.convert("zext", value, "i32"), mask), own);
    }
    const Type type{"i32", bits(dtype) / 32};
    const Value words = out_.define(type, "bitcast {} to {}", value, type.text());
    const Value moved =
        out_.by_lanes(type, [&](int i) { return dialect_.shuffle_xor(out_, out_.lane(words, i), mask); });
    return out_.define(value.type, "bitcast {} to {}", moved, own);
  }

  const Dialect& dialect_;
  const Function& function_;
  const Kernel& kernel_;
};

}  // namespace

GpuModule emit_for_gpu(const Function& function, const Machine& machine) {
  GpuModule module;
  Writer out;
  for (const Kernel& kernel : function.kernels) {
    check_extern_calls(kernel, machine.is_nvptx() ? "the nvptx target" : "the rocm target");
    KernelEmitter(out, machine, function, kernel, module.math_functions).emit_kernel();
  }
  module.source = out.finish(machine.triple);
  return module;
}

}  // namespace tw::llvm
