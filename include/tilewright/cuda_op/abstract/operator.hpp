#pragma once

#include <cstdint>

#include "data/tensor.hpp"
#include "util/log.hpp"
#include "util/status_code.hpp"

namespace tilewright::jit {

/// `Forward` puts its work on the default stream and does not wait for it. If it fails, `GetLastErrorMessage` says why.
/// The output may be the input, or overlap it.
template <class T, class Result = T>
class Operator {
 public:
  virtual ~Operator() = default;

  virtual StatusCode Forward(const Tensor<T>& input, Tensor<Result>& output) = 0;
  StatusCode operator()(const Tensor<T>& input, Tensor<Result>& output) { return Forward(input, output); }

 protected:
  Operator() = default;
  Operator(const Operator&) = default;
  Operator(Operator&&) noexcept = default;
  Operator& operator=(const Operator&) = default;
  Operator& operator=(Operator&&) noexcept = default;
};

namespace detail {

/// An operator's own copy of a tensor.
struct StoredTensor {
  TensorBase tensor{ElementType::Other, 1};

  /// Waits for the copy. After a failure nothing is stored, so that a caller who ignores it gets no stale result.
  StatusCode Set(const TensorBase& source) noexcept;
  [[nodiscard]] bool IsSet() const noexcept { return !tensor.shape().empty(); }
};

struct ProductOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;
  double beta = 0;
};

}  // namespace detail
}  // namespace tilewright::jit
