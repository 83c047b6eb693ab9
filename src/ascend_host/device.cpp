#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "acl/acl.h"
#include "ascend_host.h"
#include "ascend_host/machine.h"

// What outlasts a launch: allocations, faults yet to be reported, and the runtime calls that see them.

namespace ascend_host {
namespace {

constexpr size_t kAllocationAlignment = 512;

struct Allocation {
  Range range;
  bool is_owned;
};

std::mutex device_mutex;
std::vector<Allocation> allocations;
/// Those that neither a synchronisation nor tw_ascend_host_take_fault has returned, by their launch's number.
std::map<uint64_t, std::string> unreported_faults;
uint64_t launches = 0;
std::atomic<int> core_count = 24;

struct LastLaunch {
  uint64_t number = 0;
  std::optional<Fault> fault;
  Statistics statistics;
};
thread_local LastLaunch last_launch;
thread_local std::string recent_error;

aclError refuse(aclError code, std::string text) {
  recent_error = std::move(text);
  return code;
}

void add_allocation(const void* start, size_t bytes, bool is_owned) {
  const auto begin = reinterpret_cast<int64_t>(start);
  const std::lock_guard lock(device_mutex);
  allocations.push_back({{begin, begin + static_cast<int64_t>(bytes)}, is_owned});
}

bool remove_allocation(const void* start, bool is_owned) {
  const std::lock_guard lock(device_mutex);
  const auto found = std::find_if(allocations.rbegin(), allocations.rend(), [&](const Allocation& allocation) {
    return allocation.range.begin == reinterpret_cast<int64_t>(start) && allocation.is_owned == is_owned;
  });
  if (found == allocations.rend()) return false;
  allocations.erase(std::next(found).base());
  return true;
}

bool is_on_device(const void* start, size_t bytes) {
  const auto begin = reinterpret_cast<int64_t>(start);
  return std::ranges::any_of(registered_allocations(), [&](const Range& range) {
    return range.begin <= begin && begin <= range.end && bytes <= static_cast<size_t>(range.end - begin);
  });
}

template <typename T>
aclError give(T* result, T value) {
  if (!result) return refuse(ACL_ERROR_INVALID_PARAM, "the pointer for the result is null");
  *result = value;
  return ACL_SUCCESS;
}

aclError allocate_poisoned(void** pointer, size_t bytes) {
  if (!pointer || bytes == 0) return refuse(ACL_ERROR_INVALID_PARAM, "an allocation needs a pointer and a size");
  if (posix_memalign(pointer, kAllocationAlignment, bytes) != 0) return refuse(ACL_ERROR_BAD_ALLOC, "out of memory");
  std::memset(*pointer, kPoison, bytes);
  return ACL_SUCCESS;
}

}  // namespace

Ranges registered_allocations() {
  const std::lock_guard lock(device_mutex);
  Ranges ranges;
  ranges.reserve(allocations.size());
  for (const Allocation& allocation : allocations) ranges.push_back(allocation.range);
  return ranges;
}

int physical_cores() { return core_count; }

void report_launch(std::optional<Fault> fault, Statistics statistics) {
  const std::lock_guard lock(device_mutex);
  last_launch = {++launches, std::move(fault), std::move(statistics)};
  if (!last_launch.fault) return;
  std::fprintf(stderr, "Ascend C fault in %s\n", last_launch.fault->what());
  unreported_faults[launches] = last_launch.fault->what();
}

}  // namespace ascend_host

using namespace ascend_host;

const char* tw_ascend_host_take_fault() {
  if (!last_launch.fault) return nullptr;
  thread_local std::string text;
  text = std::exchange(last_launch.fault, std::nullopt)->what();
  const std::lock_guard lock(device_mutex);
  unreported_faults.erase(last_launch.number);
  return text.c_str();
}

void tw_ascend_host_register(const void* start, size_t bytes) { add_allocation(start, bytes, false); }
void tw_ascend_host_unregister(const void* start) { remove_allocation(start, false); }
void tw_ascend_host_set_cores(int cores) { core_count = cores; }

double tw_ascend_host_statistic(const char* name) {
  const auto found = last_launch.statistics.find(name ? name : "");
  return found == last_launch.statistics.end() ? -1 : found->second;
}

aclError aclInit(const char* /*config_path*/) { return ACL_SUCCESS; }
aclError aclFinalize() { return aclrtSynchronizeDevice(); }
const char* aclGetRecentErrMsg() { return recent_error.empty() ? nullptr : recent_error.c_str(); }

aclError aclrtGetDeviceCount(uint32_t* count) { return give(count, 1U); }
aclError aclrtGetDevice(int32_t* device) { return give(device, 0); }
aclError aclrtResetDevice(int32_t device) { return aclrtSetDevice(device); }

aclError aclrtSetDevice(int32_t device) {
  return device == 0 ? ACL_SUCCESS : refuse(ACL_ERROR_RT_INVALID_DEVICEID, "the only device is 0");
}

aclError aclrtCreateStream(aclrtStream* stream) { return give<aclrtStream>(stream, &device_mutex); }
aclError aclrtSynchronizeStream(aclrtStream /*stream*/) { return aclrtSynchronizeDevice(); }

aclError aclrtDestroyStream(aclrtStream stream) {
  return stream == &device_mutex ? ACL_SUCCESS : refuse(ACL_ERROR_INVALID_PARAM, "this is not a stream");
}

aclError aclrtSynchronizeDevice() {
  const std::lock_guard lock(device_mutex);
  if (unreported_faults.empty()) return ACL_SUCCESS;
  return refuse(ACL_ERROR_RT_AICORE_EXCEPTION, std::exchange(unreported_faults, {}).begin()->second);
}

aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy /*policy*/) {
  const aclError status = allocate_poisoned(pointer, bytes);
  if (status == ACL_SUCCESS) add_allocation(*pointer, bytes, true);
  return status;
}

aclError aclrtFree(void* pointer) {
  if (!remove_allocation(pointer, true)) return refuse(ACL_ERROR_INVALID_PARAM, "this did not come from aclrtMalloc");
  return aclrtFreeHost(pointer);
}

aclError aclrtMallocHost(void** pointer, size_t bytes) { return allocate_poisoned(pointer, bytes); }

aclError aclrtFreeHost(void* pointer) {
  std::free(pointer);
  return ACL_SUCCESS;
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind) {
  if (bytes == 0) return ACL_SUCCESS;
  const bool to_device = kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  const bool from_device = kind == ACL_MEMCPY_DEVICE_TO_HOST || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  if (!to || !from || bytes > room || (to_device && !is_on_device(to, bytes)) ||
      (from_device && !is_on_device(from, bytes))) {
    return refuse(ACL_ERROR_INVALID_PARAM, "the copy does not fit its source or its destination");
  }
  std::memmove(to, from, bytes);
  return ACL_SUCCESS;
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind,
                          aclrtStream /*stream*/) {
  return aclrtMemcpy(to, room, from, bytes, kind);
}

aclError aclrtMemset(void* to, size_t room, int32_t value, size_t bytes) {
  if (!to || bytes > room) return refuse(ACL_ERROR_INVALID_PARAM, "the bytes do not fit their destination");
  std::memset(to, value, bytes);
  return ACL_SUCCESS;
}

aclError aclrtMemsetAsync(void* to, size_t room, int32_t value, size_t bytes, aclrtStream /*stream*/) {
  return aclrtMemset(to, room, value, bytes);
}
