#include "driver/tuning/messages.h"

#include <bit>
#include <tuple>

#include "support/bytes.h"
#include "support/error.h"

namespace tw::driver {
namespace {

constexpr uint64_t kVersion = 1;

// Each record's fields, in their stored order.
auto fields(HostTensor& x) { return std::tie(x.dtype, x.shape, x.strides, x.data); }
auto fields(Argument& x) { return std::tie(x.kind, x.value); }
auto fields(Protocol& x) {
  return std::tie(x.warmup_runs, x.timed_runs, x.timeout_seconds, x.early_stop_factor, x.backend, x.checks);
}
auto fields(Setup& x) { return std::tie(x.kind, x.protocol, x.arguments); }
auto fields(Order& x) { return std::tie(x.artifact, x.best); }
auto fields(Result& x) { return std::tie(x.parameter, x.tensor); }
auto fields(Measurement& x) { return std::tie(x.outcome, x.milliseconds, x.detail, x.repeats_results, x.results); }
auto fields(Batch& x) { return std::tie(x.kind, x.device, x.artifacts, x.timeout_seconds, x.best); }
auto fields(Trial& x) { return std::tie(x.outcome, x.milliseconds, x.detail); }
auto fields(Tuning& x) { return std::tie(x.winner, x.reference_milliseconds, x.trials); }

template <class T>
void write(ByteWriter& writer, const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    writer.text(value);
  } else if constexpr (std::is_same_v<T, double>) {
    writer.number(std::bit_cast<uint64_t>(value));
  } else if constexpr (std::is_scalar_v<T>) {
    writer.number(static_cast<uint64_t>(value));
  } else if constexpr (requires { value.begin(); }) {
    writer.number(value.size());
    for (const auto& item : value) write(writer, item);
  } else {
    std::apply([&](const auto&... field) { (write(writer, field), ...); }, fields(const_cast<T&>(value)));
  }
}

constexpr DType last_of(DType /*any*/) { return DType::F64; }
constexpr Argument::Kind last_of(Argument::Kind /*any*/) { return Argument::Kind::Output; }
constexpr Backend last_of(Backend /*any*/) { return Backend::Graph; }
constexpr Target::Kind last_of(Target::Kind /*any*/) { return Target::Kind::Ascend; }
constexpr Outcome last_of(Outcome /*any*/) { return Outcome::Wrong; }

template <class T>
void read(ByteReader& reader, T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    value = reader.text();
  } else if constexpr (std::is_same_v<T, double>) {
    value = std::bit_cast<double>(reader.number());
  } else if constexpr (std::is_scalar_v<T>) {
    const uint64_t number = reader.number();
    value = static_cast<T>(number);
    bool is_in_range = static_cast<uint64_t>(value) == number;
    if constexpr (std::is_enum_v<T>) is_in_range &= value <= last_of(value);
    if (!is_in_range) throw StorageError("the tuner's data has a number that is out of range");
  } else if constexpr (requires { value.begin(); }) {
    for (uint64_t count = reader.number(); count > 0; --count) read(reader, value.emplace_back());
  } else {
    std::apply([&](auto&... field) { (read(reader, field), ...); }, fields(value));
  }
}

}  // namespace

template <class Message>
std::string encode_message(const Message& message) {
  ByteWriter writer;
  writer.number(kVersion);
  write(writer, message);
  return writer.take();
}

template <class Message>
Message decode_message(std::string_view bytes) {
  ByteReader reader(bytes);
  if (const uint64_t version = reader.number(); version != kVersion) {
    throw StorageError(fmt::format("the tuner's data has version {}, not {}; install one Tilewright on every machine",
                                   version, kVersion));
  }
  Message message;
  read(reader, message);
  if (!reader.done()) throw StorageError("the tuner's data has bytes left over");
  return message;
}

#define TW_MESSAGE(Message)                            \
  template std::string encode_message(const Message&); \
  template Message decode_message(std::string_view)

TW_MESSAGE(Setup);
TW_MESSAGE(Order);
TW_MESSAGE(Measurement);
TW_MESSAGE(Batch);
TW_MESSAGE(std::vector<Measurement>);
TW_MESSAGE(Tuning);

}  // namespace tw::driver
