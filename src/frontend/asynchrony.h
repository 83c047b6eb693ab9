#pragma once

#include <optional>

#include "frontend/access.h"

// Copies that a program starts and awaits itself, and clusters.

namespace tw::frontend {

/// Groups the blocks of the open launch into clusters of `size` along the first axis.
void form_clusters(Builder& builder, const Value& size);
/// Arrives at that barrier in the cluster's block `rank`.
void arrive_in_block(Builder& builder, const Selection& barrier, const Value& rank);

/// A load needs `barrier`; a store takes none.
void tma_copy(Builder& builder, const Selection& source, const Selection& destination,
              const std::optional<Selection>& barrier, bool multicast);
void wait_for_tma_stores(Builder& builder, const Value& pending, bool reads_only);

void async_copy(Builder& builder, const Selection& source, const Selection& destination);
/// `destination` and `source` are addresses of elements.
void cp_async(Builder& builder, const Value& destination, const Value& source, const Value& elements,
              const Value& predicate);
void commit_copies(Builder& builder);
void wait_for_copies(Builder& builder, const Value& pending);
void arrive_after_copies(Builder& builder, const Selection& barrier);

void wait_for_products(Builder& builder, const Value& pending);
void fence_proxy(Builder& builder);

}  // namespace tw::frontend
