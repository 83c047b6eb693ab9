#include "sim/faults.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/printer.h"

namespace tw::sim {
namespace {

std::string trimmed_line(std::string_view text) {
  constexpr size_t kMaxLength = 240;
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  text = text.substr(0, text.find_first_of("\r\n"));
  if (text.size() <= kMaxLength) return std::string(text);
  size_t length = kMaxLength;
  while ((text[length] & 0xC0) == 0x80) --length;  // Not inside a UTF-8 character.
  return fmt::format("{} ...", text.substr(0, length));
}

std::string describe_span(std::string_view who, const Span& span) {
  if (!span) return fmt::format("\n  {}", who);
  return fmt::format("\n  {}, at {}:{}\n      {}", who, span->file, span->line, trimmed_line(span->text));
}

std::string describe_block(const Launch& launch, int64_t index) {
  const auto [x, y, z] = launch.position(index);
  if (launch.kernel.grid.size() == 1) return fmt::format("block {}", x);
  if (launch.kernel.grid.size() == 2) return fmt::format("block ({}, {})", x, y);
  return fmt::format("block ({}, {}, {})", x, y, z);
}

std::string_view describe_access(const Visit& visit) {
  const bool reads = visit.effect == Effect::Read;
  switch (visit.engine) {
    case Engine::CpAsync:
      return reads ? "cp.async read" : "cp.async write";
    case Engine::TensorLoad:
      return reads ? "TMA load's read" : "TMA load's write";
    case Engine::TensorStore:
      return reads ? "TMA store's read" : "TMA store's write";
    case Engine::Wgmma:
      return "wgmma read";
    default:
      if (visit.effect == Effect::Atomic) return "atomic update";
      return reads ? "read" : "write";
  }
}

std::string_view what_is_missing(const Conflict& conflict) {
  if (conflict.unfenced) return "no proxy fence lies between the two";
  switch (conflict.earlier.engine) {
    case Engine::Thread:
      return "no barrier lies between the two";
    case Engine::TensorStore:
      if (conflict.earlier.effect == Effect::Write)
        return "that is only complete when the kernel ends, or after a wait for its writes";
      [[fallthrough]];
    default:
      return "no wait for it, or no barrier after that wait, lies between the two";
  }
}

std::string describe_thread(const Turn& turn, int lane) {
  const std::string who = fmt::format("thread {} of {}", turn.warp.thread(lane), sim::describe_block(turn.block()));
  return describe_site(turn.launch(), who, turn.command);
}

std::string describe_undefined(const Turn& turn, int lane, Origin origin, std::string_view use) {
  if (origin == kUnknownOrigin) {
    return fmt::format("undefined value: {} depends on memory that nothing wrote{}", use, describe_thread(turn, lane));
  }
  const Buffer& source = turn.launch().program.storages[origin - 1].buffer;
  return fmt::format("undefined value: {} depends on a part of '{}' that nothing wrote{}{}", use, source->name,
                     describe_thread(turn, lane),
                     source->span ? describe_span(fmt::format("'{}' is allocated", source->name), source->span) : "");
}

}  // namespace

std::string describe_block(const ThreadBlock& block) {
  const Launch& launch = block.cluster.launch;
  return describe_block(launch, block.cluster.index * launch.cluster_blocks + block.rank);
}

std::string describe_site(const Launch& launch, std::string_view who, const Command& command) {
  std::string text = describe_span(who, command.span);
  if (command.stmt && (launch.lowered || !command.span)) {
    text += fmt::format("\n      in the IR: {}", trimmed_line(to_string(Block{command.stmt})));
  }
  return text;
}

std::string describe_visit(const Launch& launch, const Visit& visit, int lane) {
  const int64_t block = visit.agent / launch.cluster_agents() * launch.cluster_blocks + visit.warp / launch.block_warps;
  const int thread = visit.warp % launch.block_warps * kLanes + lane;
  const std::string who =
      fmt::format("{} by thread {} of {}", describe_access(visit), thread, describe_block(launch, block));
  return describe_site(launch, who, launch.program.commands[visit.command]);
}

void fail_launch(const Kernel& kernel, std::string_view what) {
  throw SimulationError(std::string(what) + describe_span(fmt::format("kernel '{}'", kernel.name), kernel.span));
}

void fail(const Turn& turn, int lane, std::string_view what, std::string_view more) {
  throw SimulationError(fmt::format("{}{}{}", what, describe_thread(turn, lane), more));
}

void fail_undefined(const Turn& turn, int lane, Origin origin, std::string_view use) {
  throw SimulationError(describe_undefined(turn, lane, origin, use));
}

void note_undefined_write(const Turn& turn, int lane, Origin origin, const Buffer& tensor) {
  // The compiler may copy a scratch tensor whole. The copy stays marked, so a use of it is still found.
  const auto keeps_marks = [&](const Storage& storage) {
    return storage.buffer == root(tensor) && storage.tensor.marks != nullptr;
  };
  if (origin == kUnknownOrigin && std::ranges::any_of(turn.launch().program.storages, keeps_marks)) return;
  std::string& report = turn.launch().undefined_write;
  if (report.empty()) report = describe_undefined(turn, lane, origin, fmt::format("a write to '{}'", tensor->name));
}

void fail_conflict(const Turn& turn, const Buffer& buffer, int64_t element, const Visit& visit,
                   const Conflict& conflict) {
  const Launch& launch = turn.launch();
  throw SimulationError(fmt::format(
      "{} on element {} of {} buffer '{}': the {} follows the {}, but {}{}{}",
      conflict.unfenced ? "missing proxy fence" : "race", element, buffer->scope == Scope::Global ? "global" : "shared",
      buffer->name, describe_access(visit), describe_access(conflict.earlier), what_is_missing(conflict),
      describe_visit(launch, conflict.earlier, conflict.lane), describe_visit(launch, visit, first_lane(visit.lanes))));
}

}  // namespace tw::sim
