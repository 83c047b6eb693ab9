#include <algorithm>

#include "ascend_host/machine.h"

namespace ascend_host {
namespace {

struct MemoryFacts {
  const char* name;
  int64_t usable_bytes;
  int64_t alignment;
};

// UB's figure leaves out the 8 KiB that Select and some others take as scratch.
constexpr MemoryFacts kMemoryFacts[] = {
    {"GM", 0, 1},        {"UB", 188160, 32},  {"L1", 524032, 32},           {"L0A", 65536, 512},
    {"L0B", 65536, 512}, {"L0C", 131072, 64}, {"the bias table", 1024, 64}, {"no memory", 0, 1},
};

const MemoryFacts& facts_of(Memory memory) { return kMemoryFacts[static_cast<int>(memory)]; }

void require_room(const Site& site, Memory memory, int64_t begin, int64_t bytes) {
  require(site, begin >= 0 && bytes >= 0 && begin + bytes <= facts_of(memory).usable_bytes,
          "bytes {} to {} do not fit in {}, which has {} usable", begin, begin + bytes, name_of(memory),
          facts_of(memory).usable_bytes);
}

const char* verb_of(Use use) {
  constexpr const char* kVerbs[] = {"reads",  "writes", "adds to",
                                    "raises", "lowers", "writes back the cache line with"};
  return kVerbs[static_cast<int>(use)];
}

}  // namespace

const char* name_of(Memory memory) { return facts_of(memory).name; }

void require_within(const Site& site, const char* field, int64_t value, int64_t least, int64_t most) {
  require(site, least <= value && value <= most, "{} is {}, outside {}..{}", field, value, least, most);
}

void require_in(const Site& site, const char* operand, const Tensor& tensor, Memory memory, int64_t alignment) {
  require(site, tensor.memory == memory, "{} must be in {}, but is in {}", operand, name_of(memory),
          name_of(tensor.memory));
  if (alignment == 0) alignment = std::max<int64_t>(facts_of(memory).alignment, tensor.element_bytes);
  require(site, tensor.at % alignment == 0, "{} starts at byte {} of {}, which is not aligned to {} bytes", operand,
          tensor.at, name_of(memory), alignment);
}

void open_pipe(const Site& site) {
  Core& core = this_core();
  require(site, !core.has_placed_tensors, "a kernel that places tensors by address cannot have a TPipe too");
  core.has_pipe = true;
}

Tensor allocate(const Site& site, Memory memory, int64_t bytes) {
  int64_t& allocated = this_core().banks[static_cast<int>(memory)].allocated;
  const int64_t begin = allocated;
  require_room(site, memory, begin, bytes);
  allocated += round_up(bytes, kBlockBytes);
  return {memory, Type::U8, 1, begin, allocated, begin};
}

Tensor carve(const Site& site, const Tensor& buffer, int64_t offset, int64_t bytes) {
  require(site, buffer.memory != Memory::None, "InitBuffer was not called for this buffer");
  require(site, offset % kBlockBytes == 0, "the offset {} is not aligned to 32 bytes", offset);
  require(site, offset >= 0 && bytes >= 0 && offset + bytes <= buffer.end - buffer.begin,
          "bytes {} to {} do not fit in a buffer of {}", offset, offset + bytes, buffer.end - buffer.begin);
  const int64_t begin = buffer.begin + offset;
  return {buffer.memory, Type::U8, 1, begin, begin + round_up(bytes, kBlockBytes), begin};
}

Tensor place(const Site& site, Memory memory, int64_t address, int64_t bytes) {
  Core& core = this_core();
  require(site, !core.has_pipe, "a kernel with a TPipe cannot place tensors by address too");
  core.has_placed_tensors = true;
  require_room(site, memory, 0, address + bytes);
  return carve(site, {memory, Type::U8, 1, 0, facts_of(memory).usable_bytes, 0}, address, bytes);
}

Instruction::Instruction(const Site& site, pipe_t pipe, int64_t cycles) : site(site), core(this_core()), pipe_(pipe) {
  require(site, core.has(pipe), "this core has no pipe {}", name_of(pipe));
  core.clock_of(pipe);
  ++core.issued[pipe];
  core.timeline.run(pipe, cycles);
}

void Instruction::touch(Use use, const Tensor& tensor, const Ranges& ranges) {
  const Ranges sorted = merged(ranges);
  if (sorted.empty()) return;
  check_bounds(tensor, {sorted.front().begin, sorted.back().end});
  const bool is_global = tensor.memory == Memory::Global;
  Bank& bank = core.banks[static_cast<int>(tensor.memory)];
  if (!is_global && bank.bytes.empty()) bank.bytes.assign(facts_of(tensor.memory).usable_bytes, kPoison);
  History& history = is_global ? core.launch.global_history : bank.history;
  const Access access{site, core.index, pipe_, use, core.issued[pipe_]};
  const History::Completed completed{core.known[pipe_].data(),
                                     core.launch.is_mixed ? core.known_elsewhere.data() : nullptr};
  for (const Range& range : sorted) {
    if (const auto conflict = history.record(range, access, completed)) report(use, tensor, *conflict);
    if (is_global && pipe_ != PIPE_S) check_not_in_cache(site, core, range);
  }
}

uint8_t* Instruction::bytes(const Tensor& tensor, int64_t address) const {
  if (tensor.memory == Memory::Global) return reinterpret_cast<uint8_t*>(address);
  return core.banks[static_cast<int>(tensor.memory)].bytes.data() + address;
}

void Instruction::check_bounds(const Tensor& tensor, Range hull) const {
  require(site, tensor.memory != Memory::None, "a tensor was never given memory");
  if (tensor.memory == Memory::Global) {
    require(site, tensor.begin != 0, "a global tensor is null");
    if (tensor.end == INT64_MAX || (tensor.begin <= hull.begin && hull.end <= tensor.end)) {
      const Range* own = nullptr;
      for (const Range& allocation : core.launch.allocations) {
        if (tensor.begin < allocation.begin || tensor.begin >= std::max(allocation.end, allocation.begin + 1)) continue;
        if (allocation.begin <= hull.begin && hull.end <= allocation.end) return;
        own = &allocation;
      }
      if (!own) return;
      fail(site, fmt::format("bytes {} to {} are out of bounds of an allocation of {} in GM", hull.begin - own->begin,
                             hull.end - own->begin, own->end - own->begin));
    }
  } else {
    require(site, core.identity.is_cube != (tensor.memory == Memory::Ub), "this core has no {}",
            name_of(tensor.memory));
  }
  require(site, tensor.begin <= hull.begin && hull.end <= tensor.end,
          "bytes {} to {} are out of bounds of a tensor of {} in {}", hull.begin - tensor.begin,
          hull.end - tensor.begin, tensor.end - tensor.begin, name_of(tensor.memory));
}

void Instruction::report(Use use, const Tensor& tensor, const History::Conflict& conflict) const {
  const Access& earlier = conflict.earlier;
  const bool is_global = tensor.memory == Memory::Global;
  const int64_t origin = is_global ? tensor.begin : 0;
  std::string where = name_of(earlier.pipe);
  std::string remedy = fmt::format("a flag {}_{}", name_of(earlier.pipe), name_of(pipe_));
  if (earlier.core != core.index) {
    where += " of " + core.launch.name_of_core(earlier.core);
    remedy = "a cross-core flag";
  } else if (earlier.pipe == pipe_) {
    remedy = fmt::format("PipeBarrier<PIPE_{}>", name_of(pipe_));
  }
  fail(site, fmt::format("hazard: pipe {} {} bytes {} to {} of {}, which {} {} on pipe {}; {} must order them",
                         name_of(pipe_), verb_of(use), conflict.range.begin - origin, conflict.range.end - origin,
                         is_global ? "a tensor in GM" : name_of(tensor.memory), describe(earlier.site),
                         verb_of(earlier.use), where, remedy));
}

}  // namespace ascend_host
