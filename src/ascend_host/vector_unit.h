#pragma once

#include "ascend_host/lanes.h"
#include "ascend_host/machine.h"

namespace ascend_host {

constexpr int64_t kRepeatBytes = 256;

/// An instruction of pipe V, and the lanes that it works on. The count form is taken as whole repeats and a tail.
class VectorInstruction : public Instruction {
 public:
  /// `widest` is the size of the widest operand's elements, which decides how many lanes a repeat has.
  VectorInstruction(const Site& site, const Extent& extent, int widest);

  /// Checks an operand, and records the access. Returns its bytes in the order of the lanes.
  Ranges use(Use use, const char* name, const Operand& operand);
  /// Reads a source that must not overlap the `written` bytes, unless lane for lane, as far as `overlap` allows.
  /// `Accumulating` also lets each repeat read what the one before wrote.
  enum class Overlap : uint8_t { Never, SameLanes, Accumulating, SameStart };
  void read(const char* name, const Operand& operand, const Ranges& written, Overlap overlap);
  void require_apart(const char* name, const Ranges& read, const Ranges& written, Overlap overlap) const;

  /// Calls `visit(repeat, lane)` for each active lane, in order.
  template <typename Visit>
  void for_each_lane(const Visit& visit) const {
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
      for (const Range& run : runs_of(repeat)) {
        for (int64_t lane = run.begin; lane < run.end; ++lane) visit(repeat, lane);
      }
    }
  }

  /// The runs of active lanes.
  const Ranges& runs_of(int64_t repeat) const { return repeat + 1 == repeats ? last_runs_ : runs_; }
  int64_t address_of(const Operand& operand, int64_t repeat, int64_t lane) const;
  uint64_t get(const Operand& operand, int64_t repeat, int64_t lane) const;
  void put(const Operand& operand, int64_t repeat, int64_t lane, uint64_t bits) const;

  const int64_t lanes;
  const int64_t repeats;

 private:
  bool is_count_;
  Ranges runs_;
  Ranges last_runs_;
};

}  // namespace ascend_host
