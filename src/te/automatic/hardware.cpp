#include "driver/target.h"
#include "runtime/thread_pool.h"
#include "targets/llvm/machine.h"
#include "te/automatic/automatic.h"

namespace tw::te {

Hardware hardware_of(const driver::Target& target) {
  if (target.kind != driver::Target::Kind::Cpu) return {.gpu = target.device};
  return {.cores = runtime::thread_count(), .vector_bytes = llvm::Machine::named(target.architecture).vector_bytes()};
}

}  // namespace tw::te
