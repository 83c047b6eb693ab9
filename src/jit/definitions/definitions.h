#pragma once

#include "ir/function.h"
#include "jit/problem.h"
#include "te/automatic/hardware.h"
#include "te/tensor.h"

namespace tw::jit {

/// `Symbolic` ignores the key's sizes: the kernel takes any. For windows, catalogue.h does that.
enum class Sizes : uint8_t { Fixed, Symbolic };

/// A problem as tensor expressions, from `src/ops`.
struct Definition {
  /// The operands, and then the scalars.
  std::vector<te::Argument> arguments;
  /// If the form reads its result: what that held before. It is not among the arguments.
  std::optional<te::Tensor> old_result;
};
[[nodiscard]] Definition define(const ProblemKey& key, Sizes sizes);

/// The definition under the automatic schedule, with the old and the new result in one buffer. `bind` calls it.
[[nodiscard]] Function function_of(const ProblemKey& key, Sizes sizes, const te::Hardware& hardware);

}  // namespace tw::jit
