#include "driver/ascend_code.h"

#include <cstdlib>
#include <iterator>
#include <mutex>
#include <sstream>

#include "driver/tools.h"
#include "ir/scalar.h"
#include "store/build_id.h"
#include "support/error.h"
#include "support/files.h"
#include "support/library.h"

namespace tw::driver {
namespace {

/// Gives the entry each of its arguments from the low bytes of a slot.
constexpr std::string_view kSlotEntry = R"(
#include <utility>
template <class T>
static T tw_from_slot(const uint64_t& slot) {
  T value;
  __builtin_memcpy(&value, &slot, sizeof(value));
  return value;
}
template <class... T, size_t... I>
static void tw_spread(void (*entry)(T...), const uint64_t* slots, std::index_sequence<I...>) {
  entry(tw_from_slot<T>(slots[I])...);
}
template <class... T>
static void tw_spread(void (*entry)(T...), const uint64_t* slots) {
  tw_spread(entry, slots, std::index_sequence_for<T...>());
}
extern "C" void tw_run(const uint64_t* slots) { tw_spread(call, slots); }
)";

Library build_for_host(const std::string& source) {
  const std::string home = store::library_folder() + "/ascend_host";
  const char* named = std::getenv("CXX");
  std::istringstream words(named != nullptr ? named : "");
  std::vector<std::string> command{std::istream_iterator<std::string>(words), {}};
  if (command.empty()) command = {"c++"};
  const TemporaryFolder work;
  write_file(work / "kernel.cpp", source + std::string(kSlotEntry));
  command.insert(command.end(),
                 {"-std=c++17", "-DASCENDC_CPU_DEBUG=1", "-ffp-contract=off", "-w", "-fPIC", "-shared",
                  "-I" + home + "/include", work / "kernel.cpp", "-o", work / "kernel.so", "-Wl,-Bsymbolic",
                  "-L" + home + "/lib", "-ltilewright_ascend_host", "-Xlinker", "-rpath", "-Xlinker", home + "/lib"});
  const ToolResult result = run_tool(command, work);
  if (result.start_error != 0) {
    throw DeviceError(
        fmt::format("running an ascendc kernel on the host needs a C++ compiler, but '{}' cannot be run: {}; install "
                    "g++, or set CXX",
                    command[0], std::generic_category().message(result.start_error)));
  }
  if (result.status != 0) {
    throw DeviceError(
        fmt::format("'{}' could not compile the kernel for the host:\n{}", command[0], result.complaints));
  }
  return {work / "kernel.so", "cannot load the kernel that was compiled for the host"};
}

class AscendOnHost final : public runtime::Executable {
 public:
  explicit AscendOnHost(const Variant& variant) : source_(variant.source), plan_(variant.plan) {}

  void launch(runtime::Call& call, void* /*stream*/) const override {
    // Sizes that the other targets refuse are refused here too.
    const runtime::KernelArguments arguments(plan_, call);
    grids_of(plan_, call);

    const std::vector<runtime::ParameterSpec>& parameters = call.signature().parameters;
    std::vector<uint64_t> slots(call.slots().begin(), call.slots().end());
    slots.push_back(0);  // The default stream.
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].is_tensor || !is_float(parameters[i].dtype)) continue;
      slots[i] = convert(DType::F32, from_bits(parameters[i].dtype, slots[i])).bits;
    }

    // The host implementation has one device, which reports all threads' faults together.
    static std::mutex running;
    const Library& library = built();
    const std::lock_guard lock(running);
    const auto for_each_tensor = [&](const auto& action) {
      for (size_t i = 0; i < parameters.size(); ++i) {
        if (!call.memory_of(i).empty()) action(call.memory_of(i));
      }
    };
    auto* const enrol = library.find<void(const void*, size_t)>("tw_ascend_host_register");
    auto* const forget = library.find<void(const void*)>("tw_ascend_host_unregister");
    for_each_tensor([&](std::span<char> memory) { enrol(memory.data(), memory.size()); });
    const std::shared_ptr<void> enrolment(
        nullptr, [&](void* /*nothing*/) { for_each_tensor([&](std::span<char> memory) { forget(memory.data()); }); });
    library.find<void(const uint64_t*)>("tw_run")(slots.data());
    if (library.find<int(void*)>("aclrtSynchronizeStream")(nullptr) != 0) {
      const char* fault = library.find<const char*()>("aclGetRecentErrMsg")();
      const std::string_view hint =
          call.conditions().disjoint
              ? ""
              : ". Arguments of this call overlap, which is allowed only if they have one address, element size and "
                "row stride";
      throw sim::SimulationError(fmt::format("{}: {}{}", call.signature().name, fault, hint));
    }
  }

 private:
  const Library& built() const {
    const std::lock_guard lock(building_);
    if (!library_) library_ = build_for_host(source_);
    return *library_;
  }

  std::string source_;
  runtime::LaunchPlan plan_;
  mutable std::mutex building_;
  mutable std::optional<Library> library_;
};

}  // namespace

std::unique_ptr<runtime::Executable> load_ascend_code(const Variant& variant) {
  return std::make_unique<AscendOnHost>(variant);
}

}  // namespace tw::driver
