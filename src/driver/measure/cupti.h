#pragma once

#include <mutex>
#include <string>
#include <vector>

namespace tw::driver {

/// While it lives, CUPTI records the kernels, copies and fills of the whole process. A second one waits for the first.
class DeviceActivity {
 public:
  /// Loads CUPTI on first use, from `toolkits` or the system's toolkit, or throws a `DeviceError`.
  explicit DeviceActivity(const std::vector<std::string>& toolkits);
  DeviceActivity(const DeviceActivity&) = delete;
  DeviceActivity& operator=(const DeviceActivity&) = delete;
  ~DeviceActivity();

  /// The sum of the durations of what has run since the last call. Requires: the device is idle.
  double take_milliseconds();

 private:
  std::unique_lock<std::mutex> turn_;
};

}  // namespace tw::driver
