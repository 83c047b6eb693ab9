#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ascend_host/cores.h"

namespace ascend_host {

struct Range {
  int64_t begin;
  int64_t end;

  bool operator==(const Range&) const = default;
};

using Ranges = std::vector<Range>;

/// Lengthens the last range if the new one starts at its end.
void append(Ranges& ranges, int64_t begin, int64_t bytes);
/// The same bytes, in order and each once.
Ranges merged(Ranges ranges);
bool intersect(const Ranges& a, const Ranges& b);
int64_t total_bytes(const Ranges& ranges);

/// `WriteBack` is what the data cache does to a line's other bytes: it leaves their values, but may undo a write.
enum class Use : uint8_t { Read, Write, AtomicAdd, AtomicMax, AtomicMin, WriteBack };

struct Access {
  Site site;
  int core;
  pipe_t pipe;
  Use use;
  /// How many instructions that pipe had been given, this one included.
  uint32_t stamp;
};

/// For each byte of a memory, the accesses that a later one may have to come after.
class History {
 public:
  struct Conflict {
    Access earlier;
    Range range;
  };

  /// What is complete when an access starts: a stamp for each pipe of its own core, and for each pipe of every core.
  /// The second is null if cores cannot wait for each other.
  struct Completed {
    const uint32_t* here;
    const uint32_t* elsewhere;
  };

  std::optional<Conflict> record(Range range, const Access& access, Completed completed);

 private:
  struct Segment {
    int64_t end;
    std::vector<Access> accesses;
  };
  using Segments = std::map<int64_t, Segment>;

  /// Returns the first segment from `address` on.
  Segments::iterator split_at(int64_t address);

  Segments segments_;
};

}  // namespace ascend_host
