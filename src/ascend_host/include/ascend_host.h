#pragma once

#include <stddef.h>

// What the host implementation of Ascend C offers beyond Huawei's API.

#ifdef __cplusplus
extern "C" {
#endif

/// The fault that ended this thread's last launch, or null. It then counts as reported, and no longer fails
/// aclrtSynchronizeStream. The text lasts until the thread calls this again.
const char* tw_ascend_host_take_fault(void);

/// Makes the bounds of an array known, as aclrtMalloc does. Arrays may overlap; each registration is undone separately.
void tw_ascend_host_register(const void* start, size_t bytes);
void tw_ascend_host_unregister(const void* start);

/// How many AI Cores the device has; 24 at first.
void tw_ascend_host_set_cores(int cores);

/// A figure from the timeline of this thread's last launch, as the maximum over its cores; -1 for an unknown name.
/// The names are "cycles", "overlap", "sets", and "busy.", "calls." or "barriers." followed by a pipe, such as "MTE2".
double tw_ascend_host_statistic(const char* name);

#ifdef __cplusplus
}
#endif
