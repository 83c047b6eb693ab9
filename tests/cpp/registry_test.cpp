#include "tilewright/registry.h"

#include <gtest/gtest.h>

#include "driver/compiled_function.h"
#include "runtime/call.h"
#include "te/module/array.h"
#include "te/schedule/lower.h"

namespace tw::te {
namespace {

using tvm::runtime::Registry;
using tvm::runtime::TVMArgs;
using tvm::runtime::TVMRetValue;

TVM_REGISTER_GLOBAL("test.repeat").set_body([](TVMArgs args, TVMRetValue* rv) {
  const int count = args[0];
  const std::string text = args[1];
  *rv = std::string(static_cast<size_t>(count), text.at(0));
});

TEST(Registry, CallsByNameAndChecksTheArguments) {
  const auto& repeat = *Registry::Get("test.repeat");
  EXPECT_EQ(repeat(3, "x").as<std::string>(), "xxx");
  EXPECT_THROW(repeat(3), std::runtime_error);
  EXPECT_THROW(repeat("x", 3), std::runtime_error);
  EXPECT_THROW(repeat(int64_t{1} << 40, "x"), std::runtime_error);
  EXPECT_EQ(Registry::Get("test.missing"), nullptr);
  EXPECT_THROW(Registry::Register("test.repeat").set_body_typed([] {}), std::runtime_error);
}

TEST(Registry, BuildsALoweredSchedule) {
  const std::vector<Axis> axes = spatial_axes({integer(4)});
  const Tensor squares{make_compute({"squares"}, {axes, {axes[0]->var * axes[0]->var}})};
  const Function lowered = lower(Schedule({squares.op}), {squares}, "squares", false);
  const auto built = tvm::codegen::Build(lowered, "llvm").as<std::shared_ptr<driver::CompiledFunction>>();

  Array result = Array::allocate({4}, DType::I32, {kDLCPU, 0});
  runtime::Call call(built->signature());
  call.set_tensor(0, result.describe());
  call.finish();
  built->launch(call, nullptr);
  EXPECT_EQ(static_cast<const int32_t*>(result.memory.get())[3], 9);
}

}  // namespace
}  // namespace tw::te
