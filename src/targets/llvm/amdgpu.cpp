#include "support/error.h"
#include "targets/llvm/dialect.h"

namespace tw::llvm {
namespace {

constexpr int kWavefront = 64;

class Amdgpu final : public Dialect {
 public:
  std::string header(Writer& /*out*/, const Kernel& kernel, const std::string& parameters) const override {
    return fmt::format(R"(protected amdgpu_kernel void @{0}({1}) convergent nounwind "no-builtins" )"
                       R"("amdgpu-flat-work-group-size"="{2},{2}" "uniform-work-group-size"="true")",
                       kernel.name, parameters, kernel.threads);
  }

  Value thread_index(Writer& out) const override { return out.call({"i32"}, "llvm.amdgcn.workitem.id.x", {}); }
  Value block_index(Writer& out, int axis) const override {
    return out.call({"i32"}, fmt::format("llvm.amdgcn.workgroup.id.{}", "xyz"[axis]), {});
  }

  Value shared_memory(Writer& out, const Kernel& kernel) const override {
    // A fixed size goes into the kernel's descriptor, so whoever launches it need not know.
    const std::string name = fmt::format("@{}.shared", kernel.name);
    out.declare(name,
                fmt::format("internal addrspace(3) global [{} x i8] undef, align 16", kernel.launch.shared_bytes));
    return {{"ptr addrspace(3)"}, name};
  }
  [[nodiscard]] int private_space() const override { return 5; }
  [[nodiscard]] std::string_view device_scope() const override { return R"(syncscope("agent") )"; }
  void fence(Writer& out) const override { out.line("fence {}seq_cst", device_scope()); }

  void block_barrier(Writer& out) const override {
    // The instruction waits for threads, but not for their accesses.
    out.line(R"(fence syncscope("workgroup") release)");
    out.call({"void"}, "llvm.amdgcn.s.barrier", {});
    out.line(R"(fence syncscope("workgroup") acquire)");
  }

  void named_barrier(Writer& /*out*/, const Value& /*id*/, const Value& /*threads*/, const Span& span) const override {
    refuse(span, "an AMD GPU has no barrier for part of a block; use T.sync_threads() with no arrive_count");
  }

  void await_grid(Writer& /*out*/, const Span& span) const override {
    refuse(span, "the rocm target has no T.sync_grid; end the T.Kernel there, and start another");
  }

  Value shuffle_xor(Writer& out, const Value& word, const Value& mask) const override {
    const Value lane = out.binary("and", out.binary("xor", thread_index(out), mask), int32(kWavefront - 1));
    return out.call({"i32"}, "llvm.amdgcn.ds.bpermute", {out.binary("shl", lane, int32(2)), word});
  }

  [[nodiscard]] std::string math_symbol(const std::string& function, const Span& span) const override {
    refuse(span,
           "the rocm target lacks the C library's function '{}', which float64 and T.call_extern need; use the "
           "language's own function on float32, or another target",
           function);
  }

  void print(Writer& /*out*/, const std::string& /*format*/, const Value& /*values*/, const Span& span) const override {
    refuse(span, R"(the rocm target has no T.print; remove it, or run the kernel with target="sim -arch=gfx942")");
  }

  void fail(Writer& out, const std::string& /*message*/, const std::string& /*function*/,
            const Span& /*span*/) const override {
    out.call({"void"}, "llvm.trap", {});
  }
};

}  // namespace

const Dialect& amdgpu_dialect() {
  static const Amdgpu dialect;
  return dialect;
}

}  // namespace tw::llvm
