#pragma once

#include "sim/state.h"

// Ordinary loads, stores and atomics, and the checks that every access shares.

namespace tw::sim {

/// A storage as one thread sees it.
struct Window {
  Memory memory;
  int64_t bytes = 0;
};

/// Fails if the kernel starts early, and the lane has not yet awaited those before it.
void check_awaited(const Turn& turn, int lane, const Buffer& tensor);
Window window_of(const Turn& turn, const Access& access, int lane);
/// The active lanes in which the place's mask holds.
LaneMask enabled_lanes(const Turn& turn, const Access& access);
/// Fails unless `count` elements from `index` lie inside the window.
void check_range(const Turn& turn, const Access& access, int lane, const Window& window, int64_t index, int64_t count);
/// The lane's element index, checked for `count` elements.
int64_t index_of(const Turn& turn, const Access& access, int lane, const Window& window, int64_t count);

/// A run of whole bytes.
struct ByteRun {
  Memory memory;
  /// From the start of the block's or thread's memory; unused for global memory.
  int64_t address = 0;
};
/// The lane's `count` bytes at a place, checked for range and alignment.
ByteRun bytes_at(const Turn& turn, const Access& access, int lane, int64_t count, int64_t alignment);

/// Fails if the access of at most 16 bytes at `data`, in the shared memory of `owner` or in global memory, races.
void watch(const Turn& turn, ThreadBlock& owner, const Storage& storage, const Buffer& buffer, const uint8_t* data,
           int count, const Visit& visit, bool changes = true);
/// Fails if a wgmma is still using these bytes of the warp's registers, and notes that the next one needs a fence.
void touch_registers(const Turn& turn, const Access& access, int64_t address, int64_t count, Effect effect);

void load(const Turn& turn, const Access& access, Slot first);
void take_address(const Turn& turn, const Access& access, Slot result);
void store(const Turn& turn);
void update_atomically(const Turn& turn);
void allocate(const Turn& turn);

}  // namespace tw::sim
