#pragma once

#include "driver/variant.h"
#include "runtime/artifact.h"

namespace tw::driver {

/// Takes the variant from the cache, or else compiles it and puts it there. `signature` is the function's.
[[nodiscard]] Variant cached_variant(const Function& function, const runtime::Signature& signature,
                                     const Target& target, const Settings& settings);

/// What it takes to run the variant: all but its source and notes.
[[nodiscard]] runtime::Artifact artifact_of(const Variant& variant, const runtime::Signature& signature,
                                            const Target& target);

}  // namespace tw::driver
