#include "targets/llvm/dialect.h"

namespace tw::llvm {
namespace {

Value special_register(Writer& out, const std::string& name) {
  return out.call({"i32"}, "llvm.nvvm.read.ptx.sreg." + name, {});
}

class Nvptx final : public Dialect {
 public:
  std::string header(Writer& out, const Kernel& kernel, const std::string& parameters) const override {
    out.annotate("nvvm.annotations", fmt::format(R"(ptr @{}, !"maxntidx", i32 {})", kernel.name, kernel.threads));
    out.annotate("nvvm.annotations",
                 fmt::format(R"(ptr @{}, !"minctasm", i32 {})", kernel.name, kernel.launch.blocks_per_multiprocessor));
    return fmt::format(R"(ptx_kernel void @{}({}) convergent nounwind "no-builtins")", kernel.name, parameters);
  }

  Value thread_index(Writer& out) const override { return special_register(out, "tid.x"); }
  Value block_index(Writer& out, int axis) const override {
    return special_register(out, fmt::format("ctaid.{}", "xyz"[axis]));
  }

  Value shared_memory(Writer& out, const Kernel& /*kernel*/) const override {
    // The launch gives its size.
    out.declare("@tw_shared", "external addrspace(3) global [0 x i8], align 1024");
    return {{"ptr addrspace(3)"}, "@tw_shared"};
  }
  [[nodiscard]] int private_space() const override { return 0; }
  [[nodiscard]] std::string_view device_scope() const override { return ""; }
  void fence(Writer& out) const override { out.call({"void"}, "llvm.nvvm.membar.gl", {}); }

  void block_barrier(Writer& out) const override { out.call({"void"}, "llvm.nvvm.barrier0", {}); }
  void named_barrier(Writer& out, const Value& id, const Value& threads, const Span& /*span*/) const override {
    out.call({"void"}, "llvm.nvvm.barrier.sync.cnt", {id, threads});
  }

  /// It uses the driver's counter as the CUDA emitter does; see src/targets/cuda/barriers.cpp.
  void await_grid(Writer& out, const Span& /*span*/) const override {
    const auto half = [&](const char* name) { return out.convert("zext", special_register(out, name), "i64"); };
    const Value high = out.binary("shl", half("envreg1"), int64(32));
    const Value workspace = out.convert("inttoptr", out.binary("or", high, half("envreg2")), "ptr");
    const Value counter = out.offset("i32", workspace, int64(1));
    Value blocks = int32(1);
    Value position = int32(0);
    for (int axis = 0; axis < 3; ++axis) {
      blocks = out.binary("mul", blocks, special_register(out, fmt::format("nctaid.{}", "xyz"[axis])));
      position = out.binary("or", position, block_index(out, axis));
    }
    const Value is_first = out.compare("icmp eq", position, int32(0));
    const Value share = out.select(is_first, out.binary("sub", int32(INT32_MIN + 1), blocks), int32(1));
    fence(out);
    const Value before = out.define({"i32"}, "atomicrmw add {}, {} monotonic", counter, share);
    const Label poll = out.label();
    const Label done = out.label();
    out.jump(poll);
    out.start(poll);
    const Value now = out.define({"i32"}, "load volatile i32, {}, align 4", counter);
    out.branch(out.compare("icmp slt", out.binary("xor", now, before), int32(0)), done, poll);
    out.start(done);
    fence(out);
  }

  Value shuffle_xor(Writer& out, const Value& word, const Value& mask) const override {
    return out.call({"i32"}, "llvm.nvvm.shfl.sync.bfly.i32", {int32(-1), word, mask, int32(31)});
  }

  [[nodiscard]] std::string math_symbol(const std::string& function, const Span& /*span*/) const override {
    return "__nv_" + function;
  }

  void print(Writer& out, const std::string& format, const Value& values, const Span& /*span*/) const override {
    out.call({"i32"}, "vprintf", {out.string(format), values});
  }

  void fail(Writer& out, const std::string& message, const std::string& function, const Span& span) const override {
    out.call({"void"}, "__assertfail",
             {out.string(message), out.string(span ? span->file : ""), int32(span ? span->line : 0),
              out.string(function), int64(1)});
  }
};

}  // namespace

const Dialect& nvptx_dialect() {
  static const Nvptx dialect;
  return dialect;
}

}  // namespace tw::llvm
