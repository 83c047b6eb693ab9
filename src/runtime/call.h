#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>
#include <string_view>

#include "runtime/signature.h"
#include "runtime/tensor.h"

namespace tw::runtime {

/// Checks the arguments of one call and binds its symbols. Every fault is an `ArgumentError` that names the argument.
///
/// Give each input with `set_tensor`, `set_scalar` or `leave_out`. If there are outputs to allocate, ask for each one's
/// `output_shape` and give it with `set_tensor`. Then `finish`. A call of a usual size takes nothing from the heap.
class Call {
 public:
  explicit Call(const Signature& signature);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// Copies the description, but not the data.
  void set_tensor(size_t parameter, const DLTensor& tensor, bool read_only = false);
  /// Gives a tensor's address for a scalar parameter. Only its device is checked.
  void set_pointer(size_t parameter, const DLTensor& tensor);
  void set_scalar(size_t parameter, uint64_t bits) { slots_[parameter] = bits; }
  void leave_out(size_t parameter) const;
  /// The shape of the array of `storage_type` that holds this tensor.
  std::span<int64_t> output_shape(size_t parameter);
  void finish();
  /// In place of all the above, for a call that another process has finished.
  void restore_slot(size_t slot, uint64_t value) { slots_[slot] = value; }

  [[nodiscard]] const Signature& signature() const { return signature_; }
  /// Where the tensors are; nothing until one is given.
  [[nodiscard]] std::optional<DLDevice> device() const { return device_; }
  [[nodiscard]] Conditions conditions() const;
  /// Each tensor's address or scalar's bits, then each symbol's value.
  [[nodiscard]] std::span<const uint64_t> slots() const { return slots_; }
  [[nodiscard]] std::span<const uint64_t> parameters() const { return slots().first(arrays_.size()); }
  [[nodiscard]] std::span<const uint64_t> symbols() const { return slots().subspan(arrays_.size()); }
  /// From a tensor's first byte to its last. Empty for a scalar, and for a tensor that the kernel does not touch.
  [[nodiscard]] std::span<char> memory_of(size_t parameter) const;

  /// Memory that lasts as long as the call.
  std::pmr::memory_resource* arena() { return &arena_; }
  template <class T>
  std::span<T> allocate(size_t count) {
    return {std::pmr::polymorphic_allocator<T>(&arena_).allocate(count), count};
  }

  /// Throws "NAME: argument 'X' COMPLAINT".
  [[noreturn]] void reject(size_t parameter, std::string_view complaint) const;

 private:
  /// A tensor as it was given, so in bytes along a packed axis.
  struct Array {
    bool given = false;
    bool empty = false;
    std::span<int64_t> shape;
    std::span<int64_t> strides;
  };

  /// Where a symbol's value came from.
  struct Origin {
    bool bound = false;
    size_t parameter = 0;
  };

  /// What an array says about symbols, the most telling first. A stride is idle if no step is ever taken along it.
  enum class Evidence : uint8_t { Shape, Stride, IdleStride };

  void check_device(size_t parameter, DLDevice device);
  void bind_symbols();
  bool bind_from(Evidence evidence);
  bool solve(const Formula& formula, int64_t value, size_t parameter);
  void require_symbols(const Formula& formula, size_t parameter) const;
  void check_shape(size_t parameter) const;
  void check_strides(size_t parameter) const;
  [[nodiscard]] int64_t array_extent(size_t parameter, size_t axis) const;
  [[nodiscard]] std::string expectation(const std::vector<Formula>& formulas) const;
  [[nodiscard]] uint64_t end_of(size_t parameter) const;

  const Signature& signature_;
  std::array<std::byte, 4096> storage_;
  std::pmr::monotonic_buffer_resource arena_{storage_.data(), storage_.size()};
  std::pmr::vector<uint64_t> slots_;
  std::pmr::vector<Array> arrays_;
  std::pmr::vector<Origin> origins_;
  size_t unbound_;
  std::optional<DLDevice> device_;
  size_t first_tensor_ = 0;
};

}  // namespace tw::runtime
