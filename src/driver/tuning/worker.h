#pragma once

#include "driver/tuning/child.h"
#include "driver/tuning/rig.h"

namespace tw::driver {

/// Runs candidates in the program `tilewright-worker`, since a fault or an endless kernel ruins the process that it is
/// in. The program is started again after each one that does. It ends at the latest with the thread that started it.
class Worker {
 public:
  /// Starts the program, which gets its device ready while the caller goes on.
  Worker(Site site, std::function<void()> poll);

  /// `setup` is an encoded `Setup`, and each of `artifacts` an encoded `runtime::Artifact`. `deliver` gets a
  /// measurement for each, in order. `best` is the time to beat.
  void measure(const std::string& setup, std::span<const std::string> artifacts, double timeout_seconds, double best,
               const std::function<void(Measurement&&)>& deliver);

 private:
  void start();
  void set_up(const std::string& setup);
  Measurement measure_one(const std::string& artifact, double timeout_seconds, double best);

  Site site_;
  std::function<void()> poll_;
  std::optional<Child> child_;
  bool is_ready_ = false;
};

/// This thread's current device.
[[nodiscard]] Site local_site(Target::Kind kind, std::vector<std::string> cuda_toolkits);

/// The program's own side: answers messages on the socket until it closes or a candidate fails.
void serve(int socket, const Site& site);

/// Measures an encoded `Batch` on this machine's current device, in a worker, and gives the encoded measurements.
[[nodiscard]] std::string run_batch(const std::string& setup, const std::string& encoded,
                                    std::vector<std::string> cuda_toolkits, const std::function<void()>& poll);

}  // namespace tw::driver
