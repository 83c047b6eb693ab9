#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "ir/verifier.h"
#include "targets/cuda/emit.h"
#include "targets/cuda/nvrtc.h"

namespace tw {

/// Builds one kernel of thread-level IR by hand, prints it and assembles it.
class CudaTest : public testing::Test {
 protected:
  CudaTest() {
    kernel.name = "test_kernel";
    kernel.grid = {integer(64)};
    kernel.block_vars = {block};
    kernel.thread = thread;
    function.assumptions.aligned = true;
    function.assumptions.disjoint = true;
  }

  Buffer tensor(const std::string& name, DType dtype) {
    Buffer buffer = make_tile(name, dtype, Scope::Global, {1 << 24});
    function.parameters.emplace_back(buffer);
    return buffer;
  }

  Var scalar(const std::string& name, DType dtype = DType::I32) {
    Var var = make_var(name, dtype);
    function.parameters.emplace_back(var);
    return var;
  }

  Buffer shared(const std::string& name, DType dtype, int64_t count) {
    Buffer buffer = make_tile(name, dtype, Scope::Shared, {count});
    kernel.launch.placements.push_back({buffer, kernel.launch.shared_bytes});
    kernel.launch.shared_bytes += (tile_bytes(buffer) + 1023) / 1024 * 1024;
    return buffer;
  }

  Buffer local(const std::string& name, DType dtype, int64_t count) {
    Buffer buffer = make_tile(name, dtype, Scope::Local, {count});
    add(Allocate{buffer});
    return buffer;
  }

  static Expr at(const Buffer& buffer, const Operand& index, int lanes = 1, const Expr& mask = {}) {
    return place(buffer, {ramp(index.expr ? index.expr : integer(index.number), integer(1), lanes)}, mask);
  }

  void add(StmtKind kind) { kernel.body.push_back(make_stmt(std::move(kind))); }
  void add(Opcode opcode, std::vector<Expr> args = {}) { add(Instruction{opcode, std::move(args), {}}); }

  /// The statements that `body` adds.
  template <class Body>
  Block collect(const Body& body) {
    Block outer = std::exchange(kernel.body, {});
    body();
    return std::exchange(kernel.body, std::move(outer));
  }

  template <class Body>
  void loop(const Operand& count, const Body& body, LoopKind kind = LoopKind::Share) {
    const Var i = make_var("i");
    add(For{i, integer(0), count.expr ? count.expr : integer(count.number), collect([&] { body(i); }), kind});
  }

  std::string source(int capability = 90) {
    function.kernels = {kernel};
    verify(function, kernel, Level::Thread);
    gpu::Device device;
    device.capability = capability;
    return cuda::emit(function, device, options);
  }

  /// Throws if the source does not compile.
  cuda::AssemblerReport assemble(int capability = 90) {
    cuda::NvrtcRequest request;
    request.architecture = "sm_" + std::to_string(capability) + (capability == 90 ? "a" : "");
    request.toolkits = {TILEWRIGHT_BUILD_TOOLKIT};
    request.has_user_code = !kernel.imported_source.empty();
    const std::string text = source(capability);
    return cuda::compile_cubin(text, request).report;
  }

  void expect_all_in_registers(int capability = 90) {
    const cuda::AssemblerReport report = assemble(capability);
    EXPECT_THAT(report.warnings, testing::IsEmpty());
    EXPECT_EQ(report.kernels.at(0).stack_bytes, 0);
  }

  Function function;
  Kernel kernel;
  Options options;
  Var block = make_var("block");
  Var thread = make_var("thread");
};

}  // namespace tw
