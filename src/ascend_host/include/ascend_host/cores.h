#pragma once

#include "types.h"

// Launching, a core's place in the launch, and synchronisation.

enum pipe_t : uint8_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL };

enum KernelMetaType : uint8_t {
  KERNEL_TYPE_AIV_ONLY,
  KERNEL_TYPE_AIC_ONLY,
  KERNEL_TYPE_MIX_AIV_1_0,
  KERNEL_TYPE_MIX_AIC_1_0,
  KERNEL_TYPE_MIX_AIC_1_1,
  KERNEL_TYPE_MIX_AIC_1_2,
};

enum event_t : uint8_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

namespace ascend_host {

struct Identity {
  bool is_cube = false;
  int64_t block = 0;
  int64_t blocks = 0;
  /// Which of the block's cores of this kind it is, and how many there are.
  int64_t sub_block = 0;
  int64_t sub_blocks = 1;
};

const Identity& identity();
/// Returns whether the kernel was called only to learn its type.
bool announce(KernelMetaType type);
void launch(const char* name, int64_t blocks, void (*run)(const void*), const void* closure);

template <typename Body>
void launch(const char* name, int64_t blocks, const Body& body) {
  launch(name, blocks, [](const void* closure) { (*static_cast<const Body*>(closure))(); }, &body);
}

void set_flag(const Site& site, pipe_t from, pipe_t to, int64_t id);
void wait_flag(const Site& site, pipe_t from, pipe_t to, int64_t id);
void barrier(const Site& site, pipe_t pipe);
void set_cross_flag(const Site& site, int mode, pipe_t pipe, int64_t id);
void wait_cross_flag(const Site& site, int64_t id);
void sync_all(const Site& site, bool vector_cores_only);

}  // namespace ascend_host

namespace AscendC {

#define ASCEND_HOST_EVENTS(a, b) a##_##b = PIPE_##a * 8 + PIPE_##b, b##_##a = PIPE_##b * 8 + PIPE_##a
enum class HardEvent : uint8_t {
  ASCEND_HOST_EVENTS(S, V),
  ASCEND_HOST_EVENTS(S, MTE2),
  ASCEND_HOST_EVENTS(S, MTE3),
  ASCEND_HOST_EVENTS(V, MTE2),
  ASCEND_HOST_EVENTS(V, MTE3),
  ASCEND_HOST_EVENTS(MTE2, MTE3),
  ASCEND_HOST_EVENTS(MTE2, MTE1),
  ASCEND_HOST_EVENTS(MTE1, M),
  ASCEND_HOST_EVENTS(MTE2, M),
  ASCEND_HOST_EVENTS(M, FIX),
  ASCEND_HOST_EVENTS(MTE1, FIX),
  ASCEND_HOST_EVENTS(MTE1, MTE3),
};
#undef ASCEND_HOST_EVENTS

inline int64_t GetBlockNum() { return ascend_host::identity().blocks; }
inline int64_t GetSubBlockIdx() { return ascend_host::identity().sub_block; }
inline int64_t GetSubBlockNum() { return ascend_host::identity().sub_blocks; }
inline int64_t GetTaskRation() { return GetSubBlockNum(); }
inline int64_t GetBlockIdx() { return ascend_host::identity().block * GetSubBlockNum() + GetSubBlockIdx(); }

template <HardEvent event>
void SetFlag(int64_t id, ASCEND_HOST_SITE(SetFlag)) {
  ascend_host::set_flag(site, pipe_t(int(event) / 8), pipe_t(int(event) % 8), id);
}

template <HardEvent event>
void WaitFlag(int64_t id, ASCEND_HOST_SITE(WaitFlag)) {
  ascend_host::wait_flag(site, pipe_t(int(event) / 8), pipe_t(int(event) % 8), id);
}

template <pipe_t pipe>
void PipeBarrier(ASCEND_HOST_SITE(PipeBarrier)) {
  static_assert(pipe != PIPE_S, "the scalar pipe has no barrier");
  ascend_host::barrier(site, pipe);
}

template <uint8_t mode, pipe_t pipe>
void CrossCoreSetFlag(int64_t id, ASCEND_HOST_SITE(CrossCoreSetFlag)) {
  static_assert(mode <= 2, "the mode is 0, 1 or 2");
  static_assert(pipe != PIPE_S && pipe != PIPE_ALL, "PIPE_S and PIPE_ALL cannot signal other cores");
  ascend_host::set_cross_flag(site, mode, pipe, id);
}

template <uint8_t mode = 0, pipe_t pipe = PIPE_S>
void CrossCoreWaitFlag(int64_t id, ASCEND_HOST_SITE(CrossCoreWaitFlag)) {
  ascend_host::wait_cross_flag(site, id);
}

template <bool vector_cores_only = true>
void SyncAll(ASCEND_HOST_SITE(SyncAll)) {
  ascend_host::sync_all(site, vector_cores_only);
}

}  // namespace AscendC
