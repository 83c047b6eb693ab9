#include "driver/tuning/worker.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "driver/measure/limits.h"
#include "driver/tuning/messages.h"
#include "driver/variant.h"
#include "runtime/artifact.h"
#include "runtime/cuda_device.h"
#include "runtime/cuda_driver.h"
#include "store/build_id.h"
#include "support/error.h"

namespace tw::driver {
namespace {

/// For making a context on a busy device. It does not count against any candidate.
constexpr double kStartSeconds = 300;

// Each of these is followed by such a message. A worker answers all but an order with its objection, or with nothing.
constexpr std::string_view kSetup = "setup";
constexpr std::string_view kOrder = "order";

std::unique_ptr<runtime::Executable> load(const runtime::Artifact& artifact) {
  const auto kind = artifact.signature.memory == runtime::Memory::Cuda ? Target::Kind::Cuda : Target::Kind::Cpu;
  return load_code({.plan = artifact.plan, .code = artifact.code, .host_symbols = artifact.host_symbols},
                   {kind, artifact.architecture});
}

}  // namespace

Worker::Worker(Site site, std::function<void()> poll) : site_(std::move(site)), poll_(std::move(poll)) { start(); }

void Worker::start() {
  std::vector<std::string> arguments = {store::library_folder() + "/tilewright-worker",
                                        std::to_string(site_.cuda_device.value_or(-1))};
  arguments.insert(arguments.end(), site_.cuda_toolkits.begin(), site_.cuda_toolkits.end());
  child_.emplace(std::move(arguments));
}

void Worker::set_up(const std::string& setup) {
  if (!child_) start();
  // The worker answers once when its device is ready, and once when it has the setup.
  const auto confirm = [&] {
    const auto objection = child_->await(kStartSeconds, poll_) ? receive_message(child_->socket()) : std::nullopt;
    if (objection && objection->empty()) return;
    throw DeviceError("the tuner's worker could not start: " + objection.value_or("it ended with " + child_->end()));
  };
  if (!std::exchange(is_ready_, true)) confirm();
  send_message(child_->socket(), kSetup);
  send_message(child_->socket(), setup);
  confirm();
}

Measurement Worker::measure_one(const std::string& artifact, double timeout_seconds, double best) {
  send_message(child_->socket(), kOrder);
  send_message(child_->socket(), encode_message(Order{artifact, best}));
  if (!child_->await(timeout_seconds, poll_)) return Measurement::timeout(timeout_seconds);
  const std::optional<std::string> answer = receive_message(child_->socket());
  return answer ? decode_message<Measurement>(*answer) : Measurement{.detail = "it ended with " + child_->end()};
}

void Worker::measure(const std::string& setup, std::span<const std::string> artifacts, double timeout_seconds,
                     double best, const std::function<void(Measurement&&)>& deliver) {
  for (const std::string& artifact : artifacts) {
    if (!child_ || &artifact == artifacts.data()) set_up(setup);
    Measurement measurement = measure_one(artifact, timeout_seconds, best);
    if (!measurement.ran()) {
      child_.reset();
      is_ready_ = false;
    }
    best = std::min(best, measurement.milliseconds);
    deliver(std::move(measurement));
  }
}

void serve(int socket, const Site& site) {
  std::optional<runtime::ContextScope> scope;
  std::optional<Rig> rig;
  bool is_measuring = false;
  try {
    if (site.cuda_device) scope.emplace(runtime::primary_context(*site.cuda_device));
    send_message(socket, {});
    while (const auto kind = receive_message(socket)) {
      const std::string message = receive_message(socket).value();
      is_measuring = *kind == kOrder;
      if (is_measuring) {
        const auto order = decode_message<Order>(message);
        const runtime::Artifact artifact = runtime::decode_artifact(order.artifact);
        const auto executable = load(artifact);
        send_message(socket, encode_message(rig.value().measure(artifact.signature, *executable, order.best)));
      } else {
        rig.emplace(decode_message<Setup>(message), site);
        send_message(socket, {});
      }
    }
  } catch (const std::exception& error) {
    send_message(socket, is_measuring ? encode_message(Measurement{.detail = error.what()}) : error.what());
  }
}

Site local_site(Target::Kind kind, std::vector<std::string> cuda_toolkits) {
  if (kind != Target::Kind::Cuda) return {};
  return {runtime::current_cuda_device(), std::move(cuda_toolkits)};
}

std::string run_batch(const std::string& setup, const std::string& encoded, std::vector<std::string> cuda_toolkits,
                      const std::function<void()>& poll) {
  const auto batch = decode_message<Batch>(encoded);
  const Site site = local_site(batch.kind, std::move(cuda_toolkits));
  if (const std::string here = device_name(batch.kind, site.cuda_device.value_or(0)); here != batch.device) {
    throw DeviceError(fmt::format("the executor's workers must all have one kind of device, but have '{}' and '{}'",
                                  batch.device, here));
  }
  // Batches that shared a device would spoil each other's timings.
  static std::array<std::mutex, runtime::kMaxCudaDevices + 1> devices;
  const std::lock_guard turn(devices.at(site.cuda_device.value_or(runtime::kMaxCudaDevices)));
  std::vector<Measurement> measurements;
  Worker(site, poll).measure(setup, batch.artifacts, batch.timeout_seconds, batch.best, [&](Measurement&& measurement) {
    measurements.push_back(std::move(measurement));
  });
  return encode_message(measurements);
}

}  // namespace tw::driver
