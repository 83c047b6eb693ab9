#include "runtime/linked_code.h"

#include <sys/auxv.h>

#include "runtime/arm_features.h"
#include "runtime/cuda_launcher.h"
#include "runtime/host_launcher.h"
#include "support/error.h"

namespace tw::runtime {

bool processor_runs([[maybe_unused]] const std::string& architecture) {
#ifdef __x86_64__
  const bool v2 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  const bool v3 =
      v2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("fma");
  const bool v4 = v3 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (architecture == "x86-64-v2") return v2;
  if (architecture == "x86-64-v3") return v3;
  if (architecture == "x86-64-v4") return v4;
#elif defined(__aarch64__)
  for (const auto& [name, bit] : kArmFeatures) {
    const bool is_present = (getauxval(bit < 64 ? AT_HWCAP : AT_HWCAP2) >> (bit % 64) & 1) != 0;
    if (!is_present && (architecture + ",").find(fmt::format("+{},", name)) != std::string::npos) return false;
  }
#endif
  return true;
}

std::unique_ptr<Executable> load_linked_code(const Artifact& artifact, const HostEntry* entries) {
  if (artifact.signature.memory == Memory::Cuda)
    return load_cuda_code({artifact.plan, artifact.code, artifact.architecture});
  if (!processor_runs(artifact.architecture)) {
    throw DeviceError(fmt::format("{} was exported for {}, which this CPU cannot run; export it with a lower arch",
                                  artifact.signature.name, artifact.architecture));
  }
  std::vector<HostKernel> kernels;
  kernels.reserve(artifact.host_symbols.size());
  for (const HostSymbol& symbol : artifact.host_symbols) kernels.push_back(symbol.at(*entries++));
  return load_host_code(artifact.plan, std::move(kernels), nullptr);
}

}  // namespace tw::runtime
