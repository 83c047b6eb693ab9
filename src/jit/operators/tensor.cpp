#include "data/tensor.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include "driver/measure/cuda_tools.h"
#include "ir/op.h"
#include "jit/dispatch.h"
#include "jit/failure.h"
#include "jit/operators/tensor_memory.h"
#include "runtime/cuda_device.h"
#include "support/join.h"
#include "te/module/array.h"

namespace tw::jit {
namespace {

template <class... Args>
[[noreturn]] void reject_tensor(fmt::format_string<Args...> format, Args&&... args) {
  throw std::invalid_argument("Tensor: " + fmt::format(format, std::forward<Args>(args)...));
}

int ordinal_of(DLDevice device) { return device.device_type == kDLCUDA ? device.device_id : -1; }

/// The device that can use memory at this address.
int ordinal_holding(const void* address) {
  static const auto query =
      runtime::cuda_driver().library.find<decltype(cuPointerGetAttribute)>("cuPointerGetAttribute");
  const runtime::ContextScope scope(runtime::primary_context(runtime::current_cuda_device()));
  int ordinal = 0;
  if (query(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, reinterpret_cast<CUdeviceptr>(address)) != CUDA_SUCCESS)
    reject_tensor("{} is not an address in a GPU's memory; make a tensor, and use copy_from_host", address);
  return ordinal;
}

/// The buffer is the host's, and is free for other use on return unless a stream is given.
void copy_with_host(const TensorBase& tensor, void* destination, const void* source, void* stream) {
  if (tensor.is_empty()) return;
  if (destination == nullptr || source == nullptr) reject_tensor("the host's pointer is null");
  copy_bytes(device_of(tensor), destination, source, tensor.bytes(), stream);
  if (stream == nullptr) te::synchronize(device_of(tensor));
}

}  // namespace

DType dtype_of(ElementType type) {
  switch (type) {
    case ElementType::Int8:
      return DType::I8;
    case ElementType::Int32:
      return DType::I32;
    case ElementType::Half:
      return DType::F16;
    case ElementType::BFloat16:
      return DType::BF16;
    case ElementType::Float:
      return DType::F32;
    case ElementType::Double:
      return DType::F64;
    case ElementType::Other:
      break;
  }
  fail(StatusCode::UNSUPPORTED_TYPE, "kernels take elements of float, double, Half, BFloat16, int8_t or int32_t");
}

std::string describe_shape(const TensorBase::Shape& shape) {
  return fmt::format("({})", join(shape, ", ", [](size_t size) { return std::to_string(size); }));
}

size_t count_elements(const TensorBase::Shape& shape, size_t element_size) {
  auto size = static_cast<int64_t>(element_size);
  for (const size_t extent : shape) {
    if (__builtin_mul_overflow(size, std::max<size_t>(extent, 1), &size))
      reject_tensor("the shape {} is too large", describe_shape(shape));
  }
  return shape.empty() || std::ranges::count(shape, 0) > 0 ? 0 : size / element_size;
}

TensorBase allocate_on(DLDevice device, const TensorBase& like, TensorBase::Shape shape) {
  std::optional<runtime::ContextScope> scope;
  if (device.device_type == kDLCUDA) scope.emplace(runtime::primary_context(device.device_id));
  return {like.element_type(), like.element_size(), std::move(shape)};
}

void copy_bytes(DLDevice device, void* destination, const void* source, size_t size, void* stream) {
  if (size == 0) return;
  if (device.device_type != kDLCUDA) {
    std::memmove(destination, source, size);
    return;
  }
  const runtime::ContextScope scope(runtime::primary_context(device.device_id));
  const driver::CudaTools& cuda = driver::cuda_tools();
  cuda.check(cuda.cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(destination), reinterpret_cast<CUdeviceptr>(source), size,
                                static_cast<CUstream>(stream)),
             "copying a tensor");
}

}  // namespace tw::jit

namespace tilewright::jit {

using tw::jit::count_elements;
using tw::jit::describe_shape;
using tw::jit::device_of;
using tw::jit::reject_tensor;

bool UsesGpu() { return tw::jit::current_device().device_type == kDLCUDA; }

std::uint16_t detail::EncodeNarrow(ElementType type, double value) noexcept {
  return tw::Scalar::of_float(type == ElementType::Half ? tw::DType::F16 : tw::DType::BF16, value).bits;
}

float detail::DecodeNarrow(ElementType type, std::uint16_t bits) noexcept {
  return static_cast<float>(tw::Scalar{type == ElementType::Half ? tw::DType::F16 : tw::DType::BF16, bits}.as_float());
}

TensorBase::TensorBase(ElementType type, size_t element_size, Shape shape)
    : shape_(std::move(shape)), numel_(count_elements(shape_, element_size)), type_(type), element_size_(element_size) {
  const DLDevice device = tw::jit::current_device();
  device_ = tw::jit::ordinal_of(device);
  if (numel_ > 0) memory_ = tw::te::Array::allocate({static_cast<int64_t>(bytes())}, tw::DType::U8, device).memory;
}

TensorBase::TensorBase(TensorBase&& other) noexcept : TensorBase(other.type_, other.element_size_) {
  *this = std::move(other);
}

TensorBase& TensorBase::operator=(TensorBase&& other) noexcept {
  memory_ = std::exchange(other.memory_, nullptr);
  shape_ = std::exchange(other.shape_, {});
  numel_ = std::exchange(other.numel_, 0);
  type_ = other.type_;
  element_size_ = other.element_size_;
  device_ = other.device_;
  is_view_ = std::exchange(other.is_view_, false);
  return *this;
}

void TensorBase::reshape(Shape shape) {
  if (count_elements(shape, element_size_) != numel_)
    reject_tensor("the shape {} cannot become {}", describe_shape(shape_), describe_shape(shape));
  shape_ = std::move(shape);
}

void TensorBase::resize(Shape shape) {
  if (count_elements(shape, element_size_) == numel_) {
    shape_ = std::move(shape);
  } else {
    *this = TensorBase(type_, element_size_, std::move(shape));
  }
}

void TensorBase::zero() {
  if (is_empty()) return;
  if (device_ < 0) {
    std::memset(address(), 0, bytes());
    return;
  }
  const tw::runtime::ContextScope scope(tw::runtime::primary_context(device_));
  const tw::driver::CudaTools& cuda = tw::driver::cuda_tools();
  cuda.check(cuda.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(address()), 0, bytes(), nullptr), "clearing a tensor");
}

void TensorBase::borrow(void* address, Shape shape) {
  const size_t count = count_elements(shape, element_size_);
  if (count > 0 && address == nullptr) reject_tensor("the pointer to borrow is null");
  device_ = count > 0 && UsesGpu() ? tw::jit::ordinal_holding(address) : -1;
  memory_ = {std::shared_ptr<void>(), address};
  shape_ = std::move(shape);
  numel_ = count;
  is_view_ = true;
}

void TensorBase::share(const TensorBase& whole, size_t offset, Shape shape) {
  const size_t count = count_elements(shape, element_size_);
  if (type_ != whole.type_ || element_size_ != whole.element_size_) reject_tensor("a view cannot change the type");
  if (offset > whole.numel_ || count > whole.numel_ - offset) {
    reject_tensor("a view of shape {} from element {} does not fit in {} elements", describe_shape(shape), offset,
                  whole.numel_);
  }
  memory_ = {whole.memory_, static_cast<char*>(whole.address()) + offset * element_size_};
  device_ = whole.device_;
  shape_ = std::move(shape);
  numel_ = count;
  is_view_ = true;
}

void TensorBase::share_rows(const TensorBase& whole, size_t begin, size_t end) {
  Shape shape = whole.shape_;
  if (shape.empty() || begin > end || end > shape[0])
    reject_tensor("the shape {} has no slice from {} to {}", describe_shape(shape), begin, end);
  const size_t row = whole.numel_ / std::max<size_t>(shape[0], 1);
  shape[0] = end - begin;
  share(whole, begin * row, std::move(shape));
}

/// Elements may have any size, so one piece comes from the host, and each copy then doubles what is filled.
void TensorBase::fill_with(const void* element) {
  if (is_empty()) return;
  constexpr size_t kPieceElements = 1024;
  std::vector<char> piece(std::min(numel_, kPieceElements) * element_size_);
  for (size_t at = 0; at < piece.size(); at += element_size_) std::memcpy(&piece[at], element, element_size_);
  auto* const start = static_cast<char*>(address());
  // The driver has taken pageable memory's contents by the time it returns.
  tw::jit::copy_bytes(device_of(*this), start, piece.data(), piece.size());
  for (size_t filled = piece.size(); filled < bytes(); filled *= 2)
    tw::jit::copy_bytes(device_of(*this), start + filled, start, std::min(filled, bytes() - filled));
}

void TensorBase::upload(const void* source, void* stream) { tw::jit::copy_with_host(*this, address(), source, stream); }

void TensorBase::download(void* destination, void* stream) const {
  tw::jit::copy_with_host(*this, destination, address(), stream);
}

}  // namespace tilewright::jit
