#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw::cuda {

/// What ptxas says of one kernel.
struct KernelReport {
  std::string name;
  int registers = 0;
  /// Local memory for each thread.
  int stack_bytes = 0;
  int spill_store_bytes = 0;
  int spill_load_bytes = 0;
};

struct AssemblerReport {
  std::vector<KernelReport> kernels;
  /// Its notes C7500 to C7599, which tell of serialised wgmma and ignored register budgets.
  std::vector<std::string> warnings;
};

struct Cubin {
  std::string code;
  AssemblerReport report;
  /// Empty unless it was asked for.
  std::string ptx;
};

struct NvrtcRequest {
  /// Such as "sm_90a". A virtual one, such as "compute_80", gives PTX in place of a cubin.
  std::string architecture;
  /// The source holds the user's own code, so it may include the toolkit's headers, and its errors are the user's.
  bool has_user_code = false;
  std::vector<std::string> flags;
  /// Folders that may hold `lib/libnvrtc.so.13` and `include/`, to try before the system's toolkit.
  std::vector<std::string> toolkits;
  bool keeps_ptx = false;
};

/// Needs no GPU. NVRTC is loaded on first use; where it is missing this throws a `DeviceError`.
[[nodiscard]] Cubin compile_cubin(const std::string& source, const NvrtcRequest& request);

/// The file of the NVRTC that this process uses, which the first call chooses. It is loaded only if no toolkit has it.
[[nodiscard]] const std::string& nvrtc_path(const std::vector<std::string>& toolkits);

/// Reads the output of `ptxas -v`.
[[nodiscard]] AssemblerReport parse_assembler_log(std::string_view log);

}  // namespace tw::cuda
