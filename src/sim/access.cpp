#include "sim/access.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "sim/faults.h"
#include "support/arithmetic.h"
#include "support/join.h"

namespace tw::sim {
namespace {

uintptr_t address_of(const uint8_t* data) { return std::bit_cast<uintptr_t>(data); }

[[noreturn]] void fail_indices(const Turn& turn, const Access& access, int lane) {
  const auto list = [&](Slot Dimension::* field) {
    return join(access.dimensions, ", ",
                [&](const Dimension& dimension) { return std::to_string(turn.warp[dimension.*field].integer(lane)); });
  };
  fail(turn, lane,
       fmt::format("out of range: index [{}] of '{}', whose shape is [{}]", list(&Dimension::index),
                   access.buffer->name, list(&Dimension::extent)));
}

/// An address that the program computed may point anywhere, and must not take the process down.
void check_mapped(const Turn& turn, const Access& access, int lane, const uint8_t* data) {
  static const auto page_bytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t page = address_of(data) / page_bytes * page_bytes;
  if (page != 0 && page == turn.launch().mapped_page) return;
  if (msync(std::bit_cast<void*>(page), 1, MS_ASYNC) != 0) {
    fail(turn, lane,
         fmt::format("out of range: '{}' reaches address {:#x}, where there is no memory", access.buffer->name,
                     address_of(data)));
  }
  turn.launch().mapped_page = page;
}

void check_alignment(const Turn& turn, const Access& access, int lane, const Window& window, int64_t index,
                     int64_t alignment) {
  const Storage& storage = turn.storage(access);
  const uint64_t start = storage.buffer->scope == Scope::Global ? address_of(window.memory.data) : storage.offset;
  const uint64_t bit = start * 8 + index * access.format.width;
  if ((bit & (alignment * 8 - 1)) == 0) return;
  fail(turn, lane,
       fmt::format("misaligned access: element {} of '{}' does not start on a multiple of {} bytes", index,
                   access.buffer->name, alignment));
}

void check_history(const Turn& turn, ThreadBlock& owner, const Storage& storage, const Buffer& buffer,
                   const History::Nibbles& span, const Visit& visit) {
  const bool global = storage.buffer->scope == Scope::Global;
  if (const auto conflict = (global ? turn.launch().history : owner.history).check(span, visit, turn.warp.knowledge)) {
    uint64_t start = address_of(global ? storage.tensor.data : owner.on_chip.memory().data + storage.offset);
    for (const auto* accesses : {&turn.command.reads, &turn.command.places}) {
      for (const Access& access : *accesses) {
        if (storage.bound && access.buffer == buffer)
          start = turn.warp[access.bound_address].bits[first_lane(visit.lanes)];
      }
    }
    fail_conflict(turn, buffer, static_cast<int64_t>(span.first - 2 * start) * 4 / bits(buffer->dtype), visit,
                  *conflict);
  }
}

/// One lane's checked view of the elements of a load, store or atomic.
class Target {
 public:
  Target(const Turn& turn, const Access& access, int lane)
      : turn_(turn),
        access_(access),
        storage_(turn.storage(access)),
        lane_(lane),
        window_(window_of(turn, access, lane)),
        index_(index_of(turn, access, lane, window_, access.count)) {
    const int width = access.count * access.format.width;
    if (turn.launch().lowered && width >= 8 && storage_.buffer->scope != Scope::Local) {
      check_alignment(turn, access, lane, window_, index_, width / 8);
    }
  }

  [[nodiscard]] int64_t index() const { return index_; }
  [[nodiscard]] Element read(int element) const { return window_.memory.read(access_.format, index_ + element); }

  void write(int element, Element value) {
    if (value.undefined != 0 && storage_.buffer->scope == Scope::Global) {
      note_undefined_write(turn_, lane_, value.undefined, access_.buffer);
    }
    if (storage_.contended) {
      const Element old = read(element);
      const int nibbles = access_.format.width / 4;
      if (old.bits != value.bits || (old.undefined == 0) != (value.undefined == 0)) {
        changed_ |= ((1U << nibbles) - 1) << element * nibbles;
      }
    }
    window_.memory.write(access_.format, index_ + element, value);
  }

  void watch(Effect effect) const {
    const int nibbles = access_.format.width / 4;
    if (storage_.contended) {
      const uint64_t first = 2 * address_of(window_.memory.data) + index_ * nibbles;
      check_history(turn_, turn_.block(), storage_, access_.buffer, {first, access_.count * nibbles, changed_},
                    turn_.visit(lane_, Engine::Thread, effect));
    } else if (storage_.buffer->scope == Scope::Local && turn_.launch().program.has_wgmma) {
      touch_registers(turn_, access_, storage_.offset + index_ * nibbles / 2, ceil_div(access_.count * nibbles, 2),
                      effect);
    }
  }

  /// What ordered atomics on this element have released.
  [[nodiscard]] Clock& released() const {
    auto& clocks = storage_.buffer->scope == Scope::Global ? turn_.launch().released : turn_.block().released;
    return clocks[window_.memory.data + index_ * access_.format.width / 8];
  }

 private:
  const Turn& turn_;
  const Access& access_;
  const Storage& storage_;
  int lane_;
  Window window_;
  int64_t index_;
  uint32_t changed_ = 0;
};

/// The lanes nearly always name the same element of a local buffer. One check then does for all, and this is its index.
std::optional<int64_t> common_local_index(const Turn& turn, const Access& access, LaneMask lanes, Effect effect) {
  if (access.buffer->scope != Scope::Local || lanes == 0) return std::nullopt;
  for (const Dimension& dimension : access.dimensions) {
    if (!turn.warp[dimension.index].agree(lanes)) return std::nullopt;
  }
  const Target target(turn, access, first_lane(lanes));
  target.watch(effect);
  return target.index();
}

}  // namespace

void check_awaited(const Turn& turn, int lane, const Buffer& tensor) {
  if (!turn.launch().kernel.launch.starts_early || (turn.warp.awaited & lane_bit(lane)) != 0) return;
  fail(turn, lane, fmt::format("race: '{}' is used while the stream's earlier kernels may still run", tensor->name));
}

Window window_of(const Turn& turn, const Access& access, int lane) {
  const Storage& storage = turn.storage(access);
  if (storage.buffer->scope == Scope::Local) return {turn.warp.registers(lane) + storage.offset, storage.bytes};
  if (storage.buffer->scope != Scope::Global) return {turn.block().on_chip.memory() + storage.offset, storage.bytes};
  check_awaited(turn, lane, access.buffer);
  if (!storage.bound) return {storage.tensor, storage.bytes};
  const Element address = turn.warp[access.bound_address].get(lane);
  const Element size = turn.warp[access.bound_bytes].get(lane);
  if (const Origin origin = std::max(address.undefined, size.undefined); origin != 0) {
    fail_undefined(turn, lane, origin, fmt::format("the address of '{}'", access.buffer->name));
  }
  return {{std::bit_cast<uint8_t*>(address.bits), nullptr}, static_cast<int64_t>(size.bits)};
}

LaneMask enabled_lanes(const Turn& turn, const Access& access) {
  if (access.mask == kTrue) return turn.active;
  const Lanes& mask = turn.warp[access.mask];
  if (const LaneMask undefined = mask.undefined & turn.active; undefined != 0) {
    fail_undefined(turn, first_lane(undefined), mask.origin, fmt::format("an index of '{}'", access.buffer->name));
  }
  return turn.active & mask.nonzero();
}

void check_range(const Turn& turn, const Access& access, int lane, const Window& window, int64_t index, int64_t count) {
  const int64_t elements = window.bytes * 8 >> std::countr_zero(static_cast<unsigned>(access.format.width));
  if (index < 0 || index > elements - count) {
    fail(turn, lane,
         fmt::format("out of range: element {} of '{}', which has {}", index < 0 ? index : std::max(index, elements),
                     access.buffer->name, elements));
  }
  if (!turn.storage(access).bound) return;
  check_mapped(turn, access, lane, window.memory.data + index * access.format.width / 8);
  check_mapped(turn, access, lane, window.memory.data + ((index + count) * access.format.width - 1) / 8);
}

int64_t index_of(const Turn& turn, const Access& access, int lane, const Window& window, int64_t count) {
  uint64_t index = 0;
  for (const Dimension& dimension : access.dimensions) {
    const Element position = turn.warp[dimension.index].get(lane);
    if (position.undefined != 0) {
      fail_undefined(turn, lane, position.undefined, fmt::format("an index of '{}'", access.buffer->name));
    }
    if (!turn.launch().lowered && position.bits >= turn.warp[dimension.extent].bits[lane]) {
      fail_indices(turn, access, lane);
    }
    index += position.bits * turn.warp[dimension.stride].bits[lane];
  }
  check_range(turn, access, lane, window, static_cast<int64_t>(index), count);
  return static_cast<int64_t>(index);
}

ByteRun bytes_at(const Turn& turn, const Access& access, int lane, int64_t count, int64_t alignment) {
  const Window window = window_of(turn, access, lane);
  const int64_t index = index_of(turn, access, lane, window, ceil_div(count * 8, access.format.width));
  check_alignment(turn, access, lane, window, index, alignment);
  const int64_t offset = index * access.format.width / 8;
  return {window.memory + offset, turn.storage(access).offset + offset};
}

void watch(const Turn& turn, ThreadBlock& owner, const Storage& storage, const Buffer& buffer, const uint8_t* data,
           int count, const Visit& visit, bool changes) {
  if (!storage.contended) return;
  check_history(turn, owner, storage, buffer, {2 * address_of(data), 2 * count, changes ? ~uint32_t{0} : 0}, visit);
}

void touch_registers(const Turn& turn, const Access& access, int64_t address, int64_t count, Effect effect) {
  WgmmaState& state = turn.warp.wgmma;
  if (state.accessed_after.empty()) return;
  for (const WgmmaState::Operand& operand : state.in_flight) {
    if (address >= operand.end || address + count <= operand.begin) continue;
    if (!operand.accumulator && effect == Effect::Read) continue;
    fail(turn, first_lane(turn.active),
         fmt::format("missing wait: '{}' is {} while it is {} of a wgmma in flight", access.buffer->name,
                     effect == Effect::Read ? "read" : "written",
                     operand.accumulator ? "the accumulator" : "an operand"),
         describe_site(turn.launch(), "the wgmma", *operand.command));
  }
  for (int64_t word = address / 4; word * 4 < address + count; ++word) state.accessed_after[word] = state.fences;
}

void load(const Turn& turn, const Access& access, Slot first) {
  // Padding registers may serve as a guarded index, so an undefined mask gives an undefined value and no fault.
  const Lanes& mask = turn.warp[access.mask];
  const LaneMask enabled = access.mask == kTrue ? turn.active : turn.active & mask.nonzero() & ~mask.undefined;
  const auto result = [&](int element) -> Lanes& { return turn.warp.writable({first.bank, first.index + element}); };
  for (int element = 0; element < access.count; ++element) {
    if (enabled != turn.active) result(element) = turn.warp[access.fallback[element]];
    for_each_lane(turn.active & mask.undefined, [&](int lane) { result(element).set(lane, {0, mask.origin}); });
  }
  if (const auto index = common_local_index(turn, access, enabled, Effect::Read)) {
    const int64_t offset = turn.storage(access).offset;
    for (int element = 0; element < access.count; ++element) {
      Lanes& values = result(element);
      for_each_lane(enabled, [&](int lane) {
        values.set(lane, (turn.warp.registers(lane) + offset).read(access.format, *index + element));
      });
    }
    return;
  }
  for_each_lane(enabled, [&](int lane) {
    const Target target(turn, access, lane);
    target.watch(Effect::Read);
    for (int element = 0; element < access.count; ++element) result(element).set(lane, target.read(element));
  });
}

void take_address(const Turn& turn, const Access& access, Slot result) {
  for_each_lane(turn.active, [&](int lane) {
    Element offset;
    for (const Dimension& dimension : access.dimensions) {
      const Element position = turn.warp[dimension.index].get(lane);
      offset = {offset.bits + position.bits * turn.warp[dimension.stride].bits[lane],
                std::max(offset.undefined, position.undefined)};
    }
    const uint64_t distance = static_cast<int64_t>(offset.bits * access.format.width) >> 3;
    const uint64_t address = address_of(window_of(turn, access, lane).memory.data) + distance;
    turn.warp.writable(result).set(lane, {address, offset.undefined});
  });
}

void store(const Turn& turn) {
  const Access& access = turn.command.places[0];
  const LaneMask enabled = enabled_lanes(turn, access);
  if (const auto index = common_local_index(turn, access, enabled, Effect::Write)) {
    const int64_t offset = turn.storage(access).offset;
    for (int element = 0; element < access.count; ++element) {
      const Lanes& values = turn.warp[turn.command.operands[element]];
      for_each_lane(enabled, [&](int lane) {
        (turn.warp.registers(lane) + offset).write(access.format, *index + element, values.get(lane));
      });
    }
    return;
  }
  for_each_lane(enabled, [&](int lane) {
    Target target(turn, access, lane);
    for (int element = 0; element < access.count; ++element) {
      target.write(element, turn.warp[turn.command.operands[element]].get(lane));
    }
    target.watch(Effect::Write);
  });
}

void update_atomically(const Turn& turn) {
  const Command& command = turn.command;
  const auto& atomic = command.kind<Atomic>();
  const Access& access = command.places[0];
  const LaneMask enabled = enabled_lanes(turn, access);
  const bool ordered = turn.launch().lowered && atomic.order != MemoryOrder::Relaxed;
  for (const Slot previous : command.results) {
    for_each_lane(turn.active & ~enabled, [&](int lane) { turn.warp.writable(previous).set(lane, {}); });
  }
  for_each_lane(enabled, [&](int lane) {
    Target target(turn, access, lane);
    if (ordered && atomic.order != MemoryOrder::Release) turn.warp.knowledge.acquire(lane_bit(lane), target.released());
    for (int element = 0; element < access.count; ++element) {
      const Element old = target.read(element);
      target.write(element, combine(atomic.op, access.format, old, turn.warp[command.operands[element]].get(lane)));
      if (atomic.previous) turn.warp.writable(command.results[element]).set(lane, old);
    }
    target.watch(Effect::Atomic);
    if (ordered && atomic.order != MemoryOrder::Acquire) turn.release(lane_bit(lane), target.released());
  });
}

void allocate(const Turn& turn) {
  const Access& access = turn.command.places[0];
  const Storage& storage = turn.storage(access);
  const LaneMask lanes = storage.buffer->scope == Scope::Local ? turn.active : lane_bit(first_lane(turn.active));
  for_each_lane(lanes, [&](int lane) { window_of(turn, access, lane).memory.mark(storage.bytes, storage.origin); });
}

}  // namespace tw::sim
