#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "data/element_types.hpp"

namespace tilewright::jit {

/// Whether tensors are in a GPU's memory. If not they are in the host's, and operators run on the CPU.
bool UsesGpu();

/// The part of `Tensor` that does not depend on its element type. Bad arguments throw `std::invalid_argument`, and a
/// failure of the device or a lack of memory `std::runtime_error`; the tensor is then unchanged.
class TensorBase {
 public:
  using Shape = std::vector<std::size_t>;

  /// These make an empty tensor, and an uninitialised one on the thread's current device.
  TensorBase(ElementType type, std::size_t element_size) noexcept : type_(type), element_size_(element_size) {}
  TensorBase(ElementType type, std::size_t element_size, Shape shape);
  /// The source is left empty.
  TensorBase(TensorBase&& other) noexcept;
  TensorBase& operator=(TensorBase&& other) noexcept;
  ~TensorBase() = default;

  [[nodiscard]] const Shape& shape() const noexcept { return shape_; }
  /// An empty shape has no elements.
  [[nodiscard]] std::size_t numel() const noexcept { return numel_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return numel_ * element_size_; }
  [[nodiscard]] bool is_empty() const noexcept { return numel_ == 0; }
  [[nodiscard]] ElementType element_type() const noexcept { return type_; }
  [[nodiscard]] std::size_t element_size() const noexcept { return element_size_; }
  [[nodiscard]] void* address() const noexcept { return memory_.get(); }
  /// The CUDA device's ordinal, or -1 for the host's memory.
  [[nodiscard]] int device() const noexcept { return device_; }
  /// Whether the memory is borrowed, or another tensor's.
  [[nodiscard]] bool is_view() const noexcept { return is_view_; }

  /// Gives the same elements another shape.
  void reshape(Shape shape);
  /// Keeps the memory if the count of elements stays. Otherwise the tensor gets new, uninitialised memory of its own.
  void resize(Shape shape);
  void zero();
  /// Becomes a view of `whole`, which has the same type, from the element `offset`.
  void share(const TensorBase& whole, std::size_t offset, Shape shape);

 protected:
  void borrow(void* address, Shape shape);
  void share_rows(const TensorBase& whole, std::size_t begin, std::size_t end);
  void fill_with(const void* element);
  void upload(const void* source, void* stream);
  void download(void* destination, void* stream) const;

 private:
  std::shared_ptr<void> memory_;
  Shape shape_;
  std::size_t numel_ = 0;
  ElementType type_;
  std::size_t element_size_;
  int device_ = -1;
  bool is_view_ = false;
};

/// A dense, row-major array in the device's memory. It moves, but is not copied. Work on it goes to the default stream.
template <class T>
class Tensor : public TensorBase {
 public:
  Tensor() noexcept : TensorBase(ElementTypeOf<T>(), sizeof(T)) {}
  /// Uninitialised.
  explicit Tensor(Shape shape) : TensorBase(ElementTypeOf<T>(), sizeof(T), std::move(shape)) {}
  // NOLINTNEXTLINE(google-explicit-constructor): a list of numbers must not pass for a tensor of them.
  explicit Tensor(std::initializer_list<std::size_t> shape) : Tensor(Shape(shape)) {}
  /// Borrows the device's memory, and never frees it.
  Tensor(T* device_pointer, Shape shape) : Tensor() { borrow(device_pointer, std::move(shape)); }

  /// On a GPU, this is a device pointer.
  [[nodiscard]] T* data() noexcept { return static_cast<T*>(address()); }
  [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(address()); }

  void fill(T value) { fill_with(&value); }
  void ones() { fill(static_cast<T>(1.0F)); }

  /// These copy `numel()` elements. With no stream they wait for the copy. With a `cudaStream_t` they only enqueue it.
  void copy_from_host(const T* source, void* stream = nullptr) { upload(source, stream); }
  void copy_to_host(T* destination, void* stream = nullptr) const { download(destination, stream); }

  /// The elements from `offset`, in that shape. A view shares the memory, and keeps it alive unless it is borrowed.
  [[nodiscard]] std::shared_ptr<Tensor> view(std::size_t offset, Shape shape) const {
    auto part = std::make_shared<Tensor>();
    part->share(*this, offset, std::move(shape));
    return part;
  }

  /// A view of the indices from `begin` up to `end` along the first dimension.
  [[nodiscard]] std::shared_ptr<Tensor> slice(std::size_t begin, std::size_t end) const {
    auto part = std::make_shared<Tensor>();
    part->share_rows(*this, begin, end);
    return part;
  }

  /// A copy, converted on the host as by `static_cast`.
  template <class U>
  [[nodiscard]] std::shared_ptr<Tensor<U>> astype() const {
    const auto values = std::make_unique<T[]>(numel());
    const auto converted = std::make_unique<U[]>(numel());
    copy_to_host(values.get());
    for (std::size_t i = 0; i < numel(); ++i) converted[i] = static_cast<U>(static_cast<ScalarOf<T>>(values[i]));
    auto copy = std::make_shared<Tensor<U>>(shape());
    copy->copy_from_host(converted.get());
    return copy;
  }
};

}  // namespace tilewright::jit
