#include "runtime/model_plan.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/bytes.h"
#include "support/error.h"

namespace tw::runtime {
namespace {

using Slot = ModelPlan::Slot;

constexpr std::string_view kPlanMark = "TW-MODEL";
constexpr uint64_t kPlanVersion = 1;
/// Beyond any machine's memory, and small enough that the bytes of so many elements can be counted.
constexpr int64_t kMaxModelSize = int64_t{1} << 59;

template <class Items, class Write>
void write_list(ByteWriter& out, const Items& items, const Write& write) {
  out.number(items.size());
  for (const auto& item : items) write(item);
}

template <class Read>
auto read_list(ByteReader& in, const Read& read) {
  std::vector<decltype(read())> items;
  for (uint64_t left = in.number(); left > 0; --left) items.push_back(read());
  return items;
}

void require(bool condition) {
  if (!condition) throw StorageError("its parts do not belong together");
}

Formula constant(int64_t value) { return {.value = value, .text = std::to_string(value)}; }

int64_t size_in_bytes(const Slot& slot) {
  // An empty axis does not shorten the strides of the axes after it.
  int64_t room = kMaxModelSize;
  for (const int64_t extent : slot.shape) room /= std::max<int64_t>(extent, 1);
  require(room > 0);
  return bytes(slot.dtype, product(slot.shape));
}

/// Every tensor that a step takes has memory of its size.
void validate(const ModelPlan& plan) {
  using Role = ModelPlan::Role;
  std::vector<bool> has_memory;
  for (const Slot& slot : plan.slots) {
    const int64_t size = size_in_bytes(slot);
    require(std::ssize(slot.data) == (slot.role == Role::Constant ? size : 0));
    has_memory.push_back(slot.role == Role::Constant ||
                         (slot.role == Role::Temporary && slot.offset + size <= plan.arena_bytes));
  }
  for (const size_t index : plan.arguments()) {
    require(plan.slots[index].role == Role::Input || plan.slots[index].role == Role::Output);
    has_memory[index] = true;
  }
  for (const ModelPlan::Step& step : plan.steps) {
    for (const size_t index : step.slots) require(has_memory[index]);
  }
}

}  // namespace

std::vector<size_t> ModelPlan::arguments() const {
  std::vector<size_t> all;
  while (all.size() < slots.size() && slots[all.size()].role == Role::Input) all.push_back(all.size());
  all.insert(all.end(), outputs.begin(), outputs.end());
  return all;
}

Signature ModelPlan::signature() const {
  Signature signature{"the model", memory};
  size_t output_count = 0;
  for (const size_t index : arguments()) {
    const Slot& slot = slots[index];
    const bool is_output = slot.role != Role::Input;
    ParameterSpec& spec = signature.parameters.emplace_back(ParameterSpec{
        .name = is_output ? fmt::format("output{}", output_count++) : std::string(slot.name),
        .dtype = slot.dtype,
        .is_tensor = true,
        .touched = true,
        .written = is_output,
    });
    int64_t stride = 1;
    for (size_t axis = slot.shape.size(); axis-- > 0; stride *= slot.shape[axis]) {
      spec.shape.insert(spec.shape.begin(), constant(slot.shape[axis]));
      spec.strides.insert(spec.strides.begin(), constant(stride));
    }
  }
  return signature;
}

std::string encode(const ModelPlan& plan) {
  ByteWriter out;
  const auto number = [&](auto value) { out.number(static_cast<uint64_t>(value)); };
  const auto write_slot = [&](const Slot& slot) {
    number(slot.role);
    out.text(name_of(slot.dtype));
    write_list(out, slot.shape, number);
    out.text(slot.name);
    number(slot.offset);
    out.text(slot.data);
  };
  number(kPlanVersion);
  number(plan.memory);
  number(plan.arena_bytes);
  write_list(out, plan.slots, write_slot);
  write_list(out, plan.functions, [&](std::string_view bytes) { out.text(bytes); });
  write_list(out, plan.steps, [&](const ModelPlan::Step& step) {
    number(step.function);
    write_list(out, step.slots, number);
  });
  write_list(out, plan.outputs, number);
  write_list(out, plan.folded, [&](const ModelPlan::Folded& folded) {
    write_slot(folded.parameter);
    out.text(folded.digest);
  });
  return out.take().insert(0, kPlanMark);
}

bool is_model_plan(std::string_view bytes) { return bytes.starts_with(kPlanMark); }

ModelPlan decode_model_plan(std::string_view bytes) {
  require(is_model_plan(bytes));
  ByteReader in(bytes.substr(kPlanMark.size()));
  if (const uint64_t version = in.number(); version != kPlanVersion) {
    throw StorageError(fmt::format("its format is version {}, and this release reads {}", version, kPlanVersion));
  }
  const auto below = [&](size_t limit) {
    const size_t value = in.number();
    require(value < limit);
    return value;
  };
  const auto size = [&] { return static_cast<int64_t>(below(kMaxModelSize)); };
  const auto read_slot = [&] {
    const auto role = static_cast<ModelPlan::Role>(below(static_cast<size_t>(ModelPlan::Role::Output) + 1));
    const std::optional<DType> dtype = parse_dtype(in.text());
    require(dtype.has_value());
    return Slot{role, *dtype, read_list(in, size), in.text(), size(), in.text()};
  };
  ModelPlan plan{static_cast<Memory>(below(static_cast<size_t>(Memory::Cuda) + 1)), size(), read_list(in, read_slot)};
  plan.functions = read_list(in, [&] { return in.text(); });
  const auto slot = [&] { return below(plan.slots.size()); };
  plan.steps = read_list(in, [&] { return ModelPlan::Step{below(plan.functions.size()), read_list(in, slot)}; });
  plan.outputs = read_list(in, slot);
  plan.folded = read_list(in, [&] { return ModelPlan::Folded{read_slot(), in.text()}; });
  require(in.done());
  validate(plan);
  return plan;
}

}  // namespace tw::runtime
