#include "jit/general/general_kernel.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "jit/failure.h"
#include "runtime/cuda_device.h"
#include "runtime/cuda_driver.h"
#include "runtime/linked_code.h"
#include "support/error.h"

// The generator defines these. The first three have an item for each artifact.
extern "C" {
extern const tw::jit::EmbeddedRow tilewright_general_rows[];
extern const char* const tilewright_artifacts[];
extern const uint64_t tilewright_artifact_sizes[];
extern const tw::runtime::HostEntry tilewright_host_entries[];
}

namespace tw::jit {
namespace {

bool device_runs(DLDevice device, const std::string& architecture) {
  const bool is_ptx = architecture.starts_with("compute_");
  if (!is_ptx && !architecture.starts_with("sm_"))
    return device.device_type == kDLCPU && runtime::processor_runs(architecture);
  if (device.device_type == kDLCPU) return false;
  const int wanted = std::stoi(architecture.substr(architecture.find('_') + 1));
  const int capability = runtime::query_cuda_device(device.device_id).capability;
  if (is_ptx) return capability >= wanted;
  // With this set, the driver refuses cubins.
  const char* only_ptx = std::getenv("CUDA_FORCE_PTX_JIT");
  return capability == wanted && (only_ptx == nullptr || std::string_view(only_ptx) != "1");
}

size_t index_in_catalogue(const GeneralId& id) {
  const std::vector<GeneralId>& ids = general_catalogue();
  const auto found = std::ranges::find(ids, id);
  if (found == ids.end()) fail(StatusCode::UNSUPPORTED_TYPE, "there is no general kernel {}", name_of(id.form));
  return found - ids.begin();
}

bool has_short_grids(const runtime::LaunchPlan& plan, runtime::Call& call) {
  return std::ranges::all_of(runtime::grids_of(plan, call), [](const std::optional<runtime::Grid>& grid) {
    return !grid || std::max((*grid)[1], (*grid)[2]) <= runtime::kLongestLaterExtent;
  });
}

}  // namespace

void GeneralKernel::launch(runtime::Call& call) const {
  const runtime::Conditions conditions = call.conditions();
  ensure(conditions.disjoint, "a problem's result overlaps no other operand");
  const bool is_best = best && conditions == runtime::Conditions{} && has_short_grids(best_plan, call);
  (is_best ? best : any)->launch(call, nullptr);
}

std::vector<std::string> embedded_architectures(DLDevice device) {
  std::vector<std::string> names;
  for (const EmbeddedRow* row = tilewright_general_rows; row->architecture != nullptr; ++row) {
    if (names.empty() || names.back() != row->architecture) names.emplace_back(row->architecture);
  }
  std::erase_if(names, [&](const std::string& name) { return !device_runs(device, name); });
  if (names.empty()) {
    fail(StatusCode::KERNEL_NOT_FOUND,
         "this build of Tilewright has no general kernels that {} can run; the usual build needs a GPU from sm_80 on",
         runtime::describe(device));
  }
  return names;
}

GeneralKernel load_embedded(const GeneralId& id, const std::string& architecture) {
  const size_t index = index_in_catalogue(id);
  GeneralKernel kernel;
  for (size_t number = 0; tilewright_general_rows[number].architecture != nullptr; ++number) {
    const EmbeddedRow& row = tilewright_general_rows[number];
    if (row.index != index || row.architecture != architecture) continue;
    const runtime::Artifact artifact =
        runtime::decode_artifact({tilewright_artifacts[number], tilewright_artifact_sizes[number]});
    kernel.signature = artifact.signature;
    (row.is_best != 0 ? kernel.best : kernel.any) =
        runtime::load_linked_code(artifact, tilewright_host_entries + row.first_host_entry);
    if (row.is_best != 0) kernel.best_plan = artifact.plan;
  }
  return kernel;
}

const GeneralKernel& embedded_kernel(const GeneralId& id, DLDevice device) {
  const size_t count = general_catalogue().size();
  // A row for the CPU, then one for each GPU. Nothing here is destroyed, so that a call is safe while the process ends.
  static auto* const loaded = new std::atomic<const GeneralKernel*>[(1 + runtime::kMaxCudaDevices) * count] {};
  static std::mutex loading;

  const int row = device.device_type == kDLCPU ? 0 : 1 + device.device_id;
  ensure(row >= 0 && row <= runtime::kMaxCudaDevices, "a device's number is one that the runtime accepts");
  std::atomic<const GeneralKernel*>& slot = loaded[row * count + index_in_catalogue(id)];
  if (slot.load() == nullptr) {
    const std::lock_guard lock(loading);
    if (slot.load() == nullptr) slot.store(new GeneralKernel(load_embedded(id, embedded_architectures(device)[0])));
  }
  return *slot.load();
}

}  // namespace tw::jit
