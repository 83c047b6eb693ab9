#pragma once

#include <fmt/format.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <stdexcept>

#include "ascend_host/copies.h"
#include "ascend_host/timeline.h"

// Each core carries out its calls at once, in program order. Beside that, vector clocks follow what the flags and
// barriers guarantee, and two accesses that they leave unordered are a fault, whichever order was run.

namespace ascend_host {

constexpr int kBlockBytes = 32;
constexpr int kEventIds = 6;
constexpr int kCrossIds = 16;
constexpr int kCrossModes = 4;
/// Reads as NaN in every floating-point type.
constexpr uint8_t kPoison = 0xff;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// Ends the launch.
struct Fault : std::runtime_error {
  using runtime_error::runtime_error;
};

/// For each pipe, how many of its instructions are known to be complete.
using Clock = std::array<uint32_t, PIPE_ALL>;

struct Flag {
  Site site;
  Clock clock;
  int64_t time;
};

struct CrossFlag {
  Site site;
  /// A clock for each core.
  std::vector<uint32_t> clocks;
  int64_t time;
  /// Whether it can be raised before the sender's previous set of this id, which another pipe made.
  bool can_overtake;
};

/// One id of a core's cross-core flags.
struct CrossCounter {
  /// By mode, the core's sets that other cores have yet to match.
  std::array<std::vector<CrossFlag>, kCrossModes> sent;
  /// The work that the core's latest set comes after.
  pipe_t latest_pipe = PIPE_S;
  uint32_t latest_stamp = 0;
  /// All that were ever delivered to it.
  int64_t deliveries = 0;
  std::vector<CrossFlag> arrived;
  /// The scalar pipe's stamp at each wait so far.
  std::vector<uint32_t> waits;
};

struct CacheLine {
  Site site;
  std::vector<uint8_t> bytes;
  Ranges dirty;
};

struct Bank {
  std::vector<uint8_t> bytes;
  int64_t allocated = 0;
  History history;
};

struct Launch;

struct Core {
  Launch& launch;
  Identity identity;
  int index;

  std::array<Bank, static_cast<int>(Memory::None)> banks;
  bool has_pipe = false;
  bool has_placed_tensors = false;
  std::map<int64_t, CacheLine> cache;
  Atomic atomic = Atomic::None;
  Type atomic_type = Type::Other;
  Site atomic_site{};
  std::optional<float> deq_scale;

  Clock issued{};
  /// For each pipe, what is complete before its next instruction starts.
  std::array<Clock, PIPE_ALL> known{};
  /// The same for other cores' pipes. A cross-core wait holds back the whole core, so one serves all its pipes.
  std::vector<uint32_t> known_elsewhere;
  std::map<std::array<int, 3>, Flag> raised;
  std::array<CrossCounter, kCrossIds> cross;
  Timeline timeline;

  struct Wait {
    Site site;
    int id;
  };
  std::optional<Wait> waiting;
  bool finished = false;
  std::condition_variable turn;

  bool has(pipe_t pipe) const;
  /// What the pipe knows, including what the scalar pipe had waited for when it issued the instruction.
  Clock& clock_of(pipe_t pipe);
};

struct Launch {
  int64_t blocks = 0;
  /// In each block.
  int cube_cores = 0;
  int vector_cores = 0;
  /// Whether its cores run together and can wait for each other.
  bool is_mixed = false;
  std::vector<std::unique_ptr<Core>> cores;
  Ranges allocations;
  History global_history;
  Statistics statistics;

  /// In a mixed kernel each core has a thread, and only the `running` one is awake.
  std::mutex mutex;
  Core* running = nullptr;
  std::optional<Fault> fault;

  Identity identity_of(int core) const;
  std::string name_of_core(int core) const;
};

Core& this_core();
/// Lets the other cores run until the flag that this one is `waiting` for arrives.
void yield(Core& core);
/// These find what a core, or a launch, must not leave behind.
void check_flags_at_exit(const Core& core);
void check_cross_flags_at_exit(const Core& core);
void check_cache_at_exit(const Core& core);
/// Faults if another pipe reads bytes that are still in the data cache.
void check_not_in_cache(const Site& site, const Core& core, Range range);

Ranges registered_allocations();
int physical_cores();
void report_launch(std::optional<Fault> fault, Statistics statistics);

const char* name_of(Memory memory);
const char* name_of(Type type);
std::string describe(const Site& site);
[[noreturn]] void fail(const Site& site, const std::string& text);

template <typename... Arguments>
void require(const Site& site, bool holds, fmt::format_string<const Arguments&...> text,
             const Arguments&... arguments) {
  if (!holds) fail(site, fmt::vformat(text, fmt::make_format_args(arguments...)));
}

void require_within(const Site& site, const char* field, int64_t value, int64_t least, int64_t most);
/// Checks where an operand lies. An `alignment` of 0 stands for that memory's own.
void require_in(const Site& site, const char* operand, const Tensor& tensor, Memory memory, int64_t alignment = 0);

/// One instruction of the current core.
class Instruction {
 public:
  Instruction(const Site& site, pipe_t pipe, int64_t cycles);

  /// Checks the ranges against the tensor's bounds and against earlier accesses.
  void touch(Use use, const Tensor& tensor, const Ranges& ranges);
  /// Only for bytes that were touched.
  uint8_t* bytes(const Tensor& tensor, int64_t address) const;

  const Site& site;
  Core& core;

 private:
  void check_bounds(const Tensor& tensor, Range hull) const;
  [[noreturn]] void report(Use use, const Tensor& tensor, const History::Conflict& conflict) const;

  pipe_t pipe_;
};

/// Writes the values over the ranges in turn, or combines them with global memory if atomic stores are on.
void store(Instruction& instruction, const Tensor& dst, const Ranges& ranges, const uint8_t* values);

}  // namespace ascend_host
