// Reads a target string, and for a CPU also the processor and the features that it names.

#include "driver/target.h"
#include "fuzzer.h"
#include "targets/llvm/machine.h"

namespace tw {

void fuzz(std::string_view input) {
  driver::Target target;
  if (!succeeds<CompileError, DeviceError>([&] { target = driver::parse_target(input); })) return;
  const std::string text = target.to_string();
  ensure(driver::parse_target(text).to_string() == text, "the target does not read back");
  if (target.kind != driver::Target::Kind::Cpu) return;
  succeeds<CompileError, DeviceError>([&] {
    const llvm::Machine machine = llvm::Machine::named(target.architecture);
    ensure(!machine.level().empty(), "the processor has no level");
    std::ignore = machine.obstacle_to_running();
  });
}

}  // namespace tw
