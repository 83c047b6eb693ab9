#include <algorithm>
#include <cstring>

#include "ascend_host/machine.h"

// The scalar pipe reaches global memory through a cache that nothing keeps coherent. Here stores go straight to
// memory, and the cache's lines are kept only to find where the hardware would have lost or missed one.

namespace ascend_host {
namespace {

constexpr int64_t kLineBytes = 64;

/// The device aligns allocations to lines, which the host need not. Outside any, the line is just the element.
Range line_around(const Launch& launch, const Tensor& element) {
  for (const Range& allocation : launch.allocations) {
    if (element.at < allocation.begin || element.at + element.element_bytes > allocation.end) continue;
    const int64_t begin = element.at - (element.at - allocation.begin) % kLineBytes;
    return {begin, std::max(std::min(begin + kLineBytes, allocation.end), element.at + element.element_bytes)};
  }
  return {element.at, element.at + element.element_bytes};
}

/// The element's copy in the cache, whose line it loads if need be.
uint8_t* cached(const Instruction& instruction, const Tensor& element, bool is_store) {
  const Range range = line_around(instruction.core.launch, element);
  CacheLine& line = instruction.core.cache.try_emplace(range.begin, CacheLine{instruction.site}).first->second;
  const int64_t held = range.begin + std::ssize(line.bytes);
  if (held < range.end) {
    line.bytes.insert(line.bytes.end(), instruction.bytes(element, held), instruction.bytes(element, range.end));
  }
  if (is_store) {
    line.site = instruction.site;
    append(line.dirty, element.at, element.element_bytes);
    line.dirty = merged(std::move(line.dirty));
  }
  return &line.bytes[element.at - range.begin];
}

uint8_t* touch_element(Instruction& instruction, Use use, const Tensor& element) {
  require_in(instruction.site, "the element", element, element.memory == Memory::Global ? Memory::Global : Memory::Ub,
             element.element_bytes);
  instruction.touch(use, element, {{element.at, element.at + element.element_bytes}});
  return instruction.bytes(element, element.at);
}

void write_back(Instruction& instruction, int64_t address, const CacheLine& line) {
  if (line.dirty.empty()) return;
  const Tensor whole{Memory::Global, Type::U8, 1, address, address + std::ssize(line.bytes), address};
  instruction.touch(Use::WriteBack, whole, {{whole.begin, whole.end}});
  instruction.touch(Use::Write, whole, line.dirty);
  if (std::memcmp(instruction.bytes(whole, address), line.bytes.data(), line.bytes.size()) != 0) {
    fail(instruction.site, fmt::format("the cache line that {} changed would undo a later write to its other bytes",
                                       describe(line.site)));
  }
}

}  // namespace

uint64_t get_value(const Site& site, const Tensor& element) {
  Instruction instruction(site, PIPE_S, 1);
  const uint8_t* bytes = touch_element(instruction, Use::Read, element);
  if (element.memory == Memory::Global) {
    require(site, std::memcmp(cached(instruction, element, false), bytes, element.element_bytes) == 0,
            "the data cache holds a stale copy of this element; call DataCacheCleanAndInvalid first");
  }
  uint64_t bits = 0;
  std::memcpy(&bits, bytes, element.element_bytes);
  return bits;
}

void set_value(const Site& site, const Tensor& element, uint64_t bits) {
  Instruction instruction(site, PIPE_S, 1);
  std::memcpy(touch_element(instruction, Use::Write, element), &bits, element.element_bytes);
  if (element.memory == Memory::Global) std::memcpy(cached(instruction, element, true), &bits, element.element_bytes);
}

void flush_cache(const Site& site, const Tensor& element, bool entire) {
  Instruction instruction(site, PIPE_S, 1);
  auto& cache = instruction.core.cache;
  const auto [first, last] = entire ? std::pair(cache.begin(), cache.end())
                                    : cache.equal_range(line_around(instruction.core.launch, element).begin);
  for (auto line = first; line != last; ++line) write_back(instruction, line->first, line->second);
  cache.erase(first, last);
}

void check_not_in_cache(const Site& site, const Core& core, Range range) {
  for (auto line = core.cache.upper_bound(range.begin - kLineBytes);
       line != core.cache.end() && line->first < range.end; ++line) {
    if (line->second.dirty.empty() || !intersect(line->second.dirty, {range})) continue;
    fail(site, fmt::format("what {} stored is still in the data cache; call DataCacheCleanAndInvalid first",
                           describe(line->second.site)));
  }
}

void check_cache_at_exit(const Core& core) {
  for (const auto& [address, line] : core.cache) {
    require(line.site, line.dirty.empty(),
            "this store is still in the data cache at exit; call DataCacheCleanAndInvalid");
  }
}

}  // namespace ascend_host
