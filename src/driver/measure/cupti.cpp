#include "driver/measure/cupti.h"

#include <cupti_activity.h>

#include <array>
#include <atomic>
#include <optional>

#include "support/error.h"
#include "support/library.h"
#include "targets/gpu/toolkit.h"

namespace tw::driver {
namespace {

constexpr std::array kKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                               CUPTI_ACTIVITY_KIND_MEMSET};
constexpr size_t kBufferWords = 1 << 17;

struct Cupti {
  Library library;

  TW_IMPORT(library, cuptiGetResultString);
  TW_IMPORT(library, cuptiActivityRegisterCallbacks);
  TW_IMPORT(library, cuptiActivityEnable);
  TW_IMPORT(library, cuptiActivityDisable);
  TW_IMPORT(library, cuptiActivityFlushAll);
  TW_IMPORT(library, cuptiActivityGetNextRecord);

  void check(CUptiResult result) const {
    if (result == CUPTI_SUCCESS) return;
    const char* meaning = "an unknown error";
    cuptiGetResultString(result, &meaning);
    throw DeviceError(fmt::format(R"(CUPTI failed with {}; stop any other profiler, or use backend="event")", meaning));
  }
};

// CUPTI's callbacks carry no pointer of ours.
std::mutex turn;
std::optional<Cupti> cupti;
std::atomic<uint64_t> nanoseconds;

/// Later versions of each record only add fields at the end.
template <class Record>
uint64_t duration_of(const CUpti_Activity* activity) {
  const auto* record = reinterpret_cast<const Record*>(activity);
  return record->end > record->start ? record->end - record->start : 0;
}

void give_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = reinterpret_cast<uint8_t*>(new uint64_t[kBufferWords]);
  *size = kBufferWords * sizeof(uint64_t);
  *most_records = 0;
}

void read_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/, size_t filled) {
  CUpti_Activity* record = nullptr;
  while (cupti->cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS) {
    const CUpti_ActivityKind kind = record->kind;
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) nanoseconds += duration_of<CUpti_ActivityKernel10>(record);
    if (kind == CUPTI_ACTIVITY_KIND_MEMCPY) nanoseconds += duration_of<CUpti_ActivityMemcpy6>(record);
    if (kind == CUPTI_ACTIVITY_KIND_MEMSET) nanoseconds += duration_of<CUpti_ActivityMemset4>(record);
  }
  delete[] reinterpret_cast<uint64_t*>(buffer);
}

}  // namespace

DeviceActivity::DeviceActivity(const std::vector<std::string>& toolkits) : turn_(turn) {
  if (!cupti) {
    cupti = Cupti{Library(gpu::library_path(toolkits, "libcupti.so.13"),
                          R"(backend="cupti" needs CUPTI 13: run `pip install 'nvidia-cuda-cupti==13.*'`)")};
  }
  cupti->check(cupti->cuptiActivityRegisterCallbacks(give_buffer, read_buffer));
  for (const CUpti_ActivityKind kind : kKinds) cupti->check(cupti->cuptiActivityEnable(kind));
}

DeviceActivity::~DeviceActivity() {
  for (const CUpti_ActivityKind kind : kKinds) cupti->cuptiActivityDisable(kind);
  cupti->cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

double DeviceActivity::take_milliseconds() {
  cupti->check(cupti->cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  return static_cast<double>(nanoseconds.exchange(0)) / 1e6;
}

}  // namespace tw::driver
