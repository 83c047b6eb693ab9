#pragma once

#include "types.h"

namespace AscendC {

enum class TPosition : uint8_t { GM, A1, A2, B1, B2, C2, CO1, VECIN, VECOUT, VECCALC };
enum class CacheLine : uint8_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst : uint8_t { CACHELINE_ALL, CACHELINE_OUT };

}  // namespace AscendC

namespace ascend_host {

enum class Memory : uint8_t { Global, Ub, L1, L0A, L0B, L0C, Bias, None };

constexpr Memory memory_at(AscendC::TPosition position) {
  constexpr Memory kMemories[] = {Memory::Global, Memory::L1,  Memory::L0A, Memory::L1, Memory::L0B,
                                  Memory::Bias,   Memory::L0C, Memory::Ub,  Memory::Ub, Memory::Ub};
  return kMemories[static_cast<int>(position)];
}

/// A view that starts `at` an address, inside a tensor that spans from `begin` to `end`. Global addresses are the
/// host's.
struct Tensor {
  Memory memory = Memory::None;
  Type type = Type::Other;
  int element_bytes = 1;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t at = 0;

  Tensor advanced(int64_t elements) const {
    return {memory, type, element_bytes, begin, end, at + elements * element_bytes};
  }
  template <typename T>
  Tensor as() const {
    return {memory, type_of<T>(), sizeof(T), begin, end, at};
  }
};

void open_pipe(const Site& site);
Tensor allocate(const Site& site, Memory memory, int64_t bytes);
/// The part of a buffer that a tensor takes.
Tensor carve(const Site& site, const Tensor& buffer, int64_t offset, int64_t bytes);
/// A tensor at an address of the kernel's choosing.
Tensor place(const Site& site, Memory memory, int64_t address, int64_t bytes);
uint64_t get_value(const Site& site, const Tensor& element);
void set_value(const Site& site, const Tensor& element, uint64_t bits);
void flush_cache(const Site& site, const Tensor& element, bool entire);

template <typename T>
struct Elements {
  Tensor view;

  T GetValue(int64_t index, ASCEND_HOST_SITE(GetValue)) const {
    return from_bits<T>(get_value(site, view.advanced(index)));
  }
  void SetValue(int64_t index, T value, ASCEND_HOST_SITE(SetValue)) const {
    set_value(site, view.advanced(index), bits_of(value));
  }
  uint64_t GetSize() const { return (view.end - view.at) / sizeof(T); }
};

}  // namespace ascend_host

namespace AscendC {

template <typename T>
struct GlobalTensor : ascend_host::Elements<T> {
  void SetGlobalBuffer(T* start) {
    const auto address = reinterpret_cast<int64_t>(start);
    this->view = {ascend_host::Memory::Global, ascend_host::type_of<T>(), sizeof(T), address, INT64_MAX, address};
  }
  void SetGlobalBuffer(T* start, uint64_t elements) {
    SetGlobalBuffer(start);
    this->view.end = this->view.advanced(elements).at;
  }
  GlobalTensor operator[](int64_t offset) const { return {{this->view.advanced(offset)}}; }
};

template <typename T>
struct LocalTensor : ascend_host::Elements<T> {
  LocalTensor() = default;
  explicit LocalTensor(const ascend_host::Tensor& tensor) { this->view = tensor.as<T>(); }
  LocalTensor(TPosition position, int64_t address, int64_t elements, ASCEND_HOST_SITE(LocalTensor))
      : LocalTensor(ascend_host::place(site, ascend_host::memory_at(position), address, elements * sizeof(T))) {}

  LocalTensor operator[](int64_t offset) const { return LocalTensor(this->view.advanced(offset)); }
  template <typename U>
  LocalTensor<U> ReinterpretCast() const {
    return LocalTensor<U>(this->view);
  }
};

template <TPosition position = TPosition::VECCALC>
struct TBuf {
  ascend_host::Tensor buffer;

  template <typename T>
  LocalTensor<T> GetWithOffset(int64_t elements, int64_t offset, ASCEND_HOST_SITE(GetWithOffset)) const {
    return LocalTensor<T>(ascend_host::carve(site, buffer, offset, elements * sizeof(T)));
  }
  template <typename T>
  LocalTensor<T> Get(int64_t elements, ASCEND_HOST_SITE(Get)) const {
    return GetWithOffset<T>(elements, 0, site);
  }
  template <typename T>
  LocalTensor<T> Get(ASCEND_HOST_SITE(Get)) const {
    return GetWithOffset<T>((buffer.end - buffer.begin) / sizeof(T), 0, site);
  }
};

struct TPipe {
  explicit TPipe(ASCEND_HOST_SITE(TPipe)) { ascend_host::open_pipe(site); }

  template <TPosition position>
  bool InitBuffer(TBuf<position>& buffer, int64_t bytes, ASCEND_HOST_SITE(InitBuffer)) {
    buffer.buffer = ascend_host::allocate(site, ascend_host::memory_at(position), bytes);
    return true;
  }
  void Destroy() {}
};

inline void InitSocState() {}

template <typename T, CacheLine lines, DcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor, ASCEND_HOST_SITE(DataCacheCleanAndInvalid)) {
  ascend_host::flush_cache(site, tensor.view, lines == CacheLine::ENTIRE_DATA_CACHE);
}

}  // namespace AscendC
