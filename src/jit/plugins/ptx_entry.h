#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw::jit {

struct PtxParameter {
  /// `Bits` may hold either of the first two. `Aggregate` is a structure or an array.
  enum class Kind : uint8_t { Integer, Real, Bits, Aggregate };

  Kind kind = Kind::Aggregate;
  int bits = 0;
};

/// A kernel, as its PTX declares it.
struct PtxEntry {
  std::string symbol;
  std::vector<PtxParameter> parameters;
};

/// The kernel with that symbol, or that name in C++'s global namespace, or the only one if `name` is empty. Takes any
/// text. Fails with KERNEL_NOT_FOUND unless there is just one.
[[nodiscard]] PtxEntry find_ptx_entry(std::string_view ptx, const std::string& name);

}  // namespace tw::jit
