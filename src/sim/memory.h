#pragma once

#include <cstring>
#include <vector>

#include "sim/lanes.h"

namespace tw::sim {

/// A byte's mark holds an `Origin` above one bit for each of its nibbles that is undefined.
constexpr uint8_t kNibbleMarks = 3;
constexpr uint8_t mark_of(Origin origin) { return origin == 0 ? 0 : static_cast<uint8_t>(origin << 2 | kNibbleMarks); }
constexpr Origin origin_of(uint8_t mark) { return (mark & kNibbleMarks) == 0 ? 0 : mark >> 2; }

/// Bytes, with a record of which are undefined. It checks no bounds.
struct Memory {
  uint8_t* data = nullptr;
  /// One for each byte; null if all are defined.
  uint8_t* marks = nullptr;

  [[nodiscard]] Memory operator+(int64_t offset) const {
    return {data + offset, marks == nullptr ? nullptr : marks + offset};
  }

  [[nodiscard]] Element read(const Format& format, int64_t index) const {
    switch (format.width) {
      case 4: {
        const int half = static_cast<int>(index & 1);
        const bool undefined = marks != nullptr && (marks[index / 2] >> half & 1) != 0;
        return {format.wrap(data[index / 2] >> 4 * half), undefined ? origin_of(marks[index / 2]) : Origin{0}};
      }
      case 8: {
        Element element = read_as<uint8_t>(format, index);
        if (format.dtype == DType::Bool) element.bits = element.bits != 0 ? 1 : 0;
        return element;
      }
      case 16:
        return read_as<uint16_t>(format, index);
      case 32:
        return read_as<uint32_t>(format, index);
      default:
        return read_as<uint64_t>(format, index);
    }
  }

  void write(const Format& format, int64_t index, Element element) const {
    switch (format.width) {
      case 4:
        return write_nibble(index / 2, static_cast<int>(index & 1), element);
      case 8:
        return write_as<uint8_t>(index, element);
      case 16:
        return write_as<uint16_t>(index, element);
      case 32:
        return write_as<uint32_t>(index, element);
      default:
        return write_as<uint64_t>(index, element);
    }
  }

  void copy_from(const Memory& source, int64_t count) const {
    std::memmove(data, source.data, count);
    if (marks != nullptr && source.marks != nullptr) {
      std::memmove(marks, source.marks, count);
    } else {
      mark(count, 0);
    }
  }

  void zero(int64_t count) const {
    std::memset(data, 0, count);
    mark(count, 0);
  }

  void mark(int64_t count, Origin origin) const {
    if (marks != nullptr) std::memset(marks, mark_of(origin), count);
  }

  /// The origin of the first undefined byte, or zero.
  [[nodiscard]] Origin undefined(int64_t count) const {
    for (int64_t i = 0; marks != nullptr && i < count; ++i) {
      if (origin_of(marks[i]) != 0) return origin_of(marks[i]);
    }
    return 0;
  }

 private:
  template <class Word>
  [[nodiscard]] Element read_as(const Format& format, int64_t index) const {
    constexpr int64_t kSize = sizeof(Word);
    Word word = 0;
    Word marked = 0;
    std::memcpy(&word, data + index * kSize, kSize);
    if (marks != nullptr) std::memcpy(&marked, marks + index * kSize, kSize);
    return {format.wrap(word), marked == 0 ? Origin{0} : (*this + index * kSize).undefined(kSize)};
  }

  template <class Word>
  void write_as(int64_t index, Element element) const {
    constexpr int64_t kSize = sizeof(Word);
    const auto word = static_cast<Word>(element.bits);
    std::memcpy(data + index * kSize, &word, kSize);
    (*this + index * kSize).mark(kSize, element.undefined);
  }

  void write_nibble(int64_t byte, int half, Element element) const {
    data[byte] = static_cast<uint8_t>((data[byte] & 0xF0 >> 4 * half) | (element.bits & 0xF) << 4 * half);
    if (marks == nullptr) return;
    const int kept = marks[byte] & ~(1 << half);
    marks[byte] = static_cast<uint8_t>(
        element.undefined == 0 ? kept : element.undefined << 2 | (kept & kNibbleMarks) | 1 << half);
  }
};

/// Owns memory that starts out undefined.
class Arena {
 public:
  explicit Arena(int64_t bytes = 0, Origin origin = kUnknownOrigin) : data_(bytes), marks_(bytes, mark_of(origin)) {}
  [[nodiscard]] Memory memory() { return {data_.data(), marks_.data()}; }

 private:
  std::vector<uint8_t> data_;
  std::vector<uint8_t> marks_;
};

}  // namespace tw::sim
