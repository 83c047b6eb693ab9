#pragma once

#include "ir/function.h"

// Clusters that a program asks for itself.

namespace tw {

/// Lets no block go on until all of its cluster have set up their mbarriers.
[[nodiscard]] Kernel start_cluster_together(const Kernel& kernel);

/// For targets without clusters: each block runs alone. Refuses a kernel whose blocks signal each other.
[[nodiscard]] Kernel dissolve_cluster(const Kernel& kernel);

}  // namespace tw
