#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/buffer.h"

// What an Ascend NPU adds to the IR. A block runs on one cube core and two vector cores, which share only global
// memory. Each core feeds several pipes, which run side by side.

namespace tw {

constexpr int kVectorCores = 2;
/// The ids of flags between cores start at 0 and stay below this. The hardware's barrier takes later ones.
constexpr int kCrossFlags = 11;
/// The sets that one such flag can count.
constexpr int kMaxPendingSets = 15;

enum class Core : uint8_t { Cube, Vector };
enum class Pipe : uint8_t { Scalar, Vector, Mte1, Mte2, Mte3, Matrix, Fix, All };

/// As Ascend C spells it, without the prefix: "S", "V", "MTE2" and so on.
std::string_view name_of(Pipe pipe);

struct Signal {
  enum class Kind : uint8_t {
    /// Raises flag `id` from pipe `from` to pipe `to`, once the earlier work of `from` is complete.
    Set,
    /// Holds back pipe `to` until that flag is raised, and clears it.
    Wait,
    /// Completes the earlier work of pipe `from` before it starts any more.
    Drain,
    /// Counts up the flag `id` of other cores, once the earlier work of `from` is complete.
    SetCross,
    /// Holds back the core until its flag `id` has been counted up, and counts it down.
    WaitCross,
  };

  Kind kind = Kind::Drain;
  Pipe from = Pipe::All;
  Pipe to = Pipe::All;
  /// I32; null for `Drain`.
  Expr id;
  /// Whom `SetCross` reaches: 0 for all cores of this kind, 1 for the block's vector cores, 2 for its other kind.
  int mode = 2;
};

/// One value if it has no name, a constant if it has no values, and else a structure made of them. A place stands for
/// the tensor that starts there.
struct PipeArgument {
  std::string name;
  std::vector<Expr> values;
};

/// A call of the Ascend C API, which queues work on one pipe.
struct PipeCall {
  Pipe pipe = Pipe::Vector;
  std::string function;
  std::vector<PipeArgument> arguments;
  /// They cover all that it may touch, padding included. Its places say nothing of that.
  std::vector<Region> reads;
  std::vector<Region> writes;
};

}  // namespace tw
