#pragma once

#include <optional>

#include "driver/measure/host_tensor.h"

namespace tw::driver {

/// An element misses if it is off by more than `absolute + relative * |reference|`. A near miss is within ten times
/// that, plus `relative` of the reference's root mean square. Only near misses are ever excused, so a larger error is
/// not, and nor is a NaN or an infinity that the reference lacks.
struct Tolerance {
  double relative = 1e-2;
  double absolute = 1e-2;
  /// The share of all elements that may be near misses.
  double near_misses = 1e-2;

  /// Throws an `ArgumentError` if one is negative or no number.
  void check() const;
};

/// How `result` differs from `reference`, or nothing if it is close. Their types may differ.
[[nodiscard]] std::optional<std::string> mismatch(const HostTensor& result, const HostTensor& reference,
                                                  const Tolerance& tolerance, std::string_view result_name,
                                                  std::string_view reference_name);

}  // namespace tw::driver
