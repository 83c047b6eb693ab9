#include <cstring>

#include "driver/export.h"
#include "driver/tools.h"
#include "graph/model.h"
#include "store/formats.h"
#include "support/error.h"

// A model's library holds one record of a module, which is its `runtime::ModelPlan`.

namespace tw::graph {
namespace {

using runtime::ModelPlan;
using Stored = std::shared_ptr<te::StoredFunction>;

Stored stored(const Model& model, size_t index) {
  if (const auto* loaded = std::get_if<Stored>(&model.functions[index])) return *loaded;
  const driver::CompiledFunction& compiled = *std::get<0>(model.functions[index]);
  Function function = compiled.function();
  // The symbols of all the functions are in one library.
  for (Kernel& kernel : function.kernels) kernel.name += fmt::format("_of_{}", index);
  return std::make_shared<te::StoredFunction>(
      driver::portable_variants(function, compiled.target(), compiled.settings()));
}

ModelPlan plan_of(const Model& model, const std::vector<std::string>& functions) {
  const Arena arena = plan_memory(model);
  ModelPlan plan{model.memory, arena.size, {}, {functions.begin(), functions.end()}, model.steps, model.outputs};
  for (const Slot& slot : model.slots) {
    const int64_t offset = std::max<int64_t>(arena.offsets[plan.slots.size()], 0);
    plan.slots.push_back({slot.role, slot.type.dtype, slot.type.shape, slot.name, offset,
                          slot.role == Slot::Role::Constant ? bytes_of(slot.data) : ""});
  }
  for (const auto& [name, folded] : model.folded) {
    plan.folded.push_back({{Slot::Role::Constant, folded.type.dtype, folded.type.shape, name}, folded.digest});
  }
  return plan;
}

Model model_of(const ModelPlan& plan) {
  Model model{.memory = plan.memory, .steps = plan.steps, .outputs = plan.outputs};
  for (const ModelPlan::Slot& given : plan.slots) {
    Slot& slot = model.slots.emplace_back(Slot{given.role, {given.shape, given.dtype}, std::string(given.name)});
    if (slot.role != Slot::Role::Constant) continue;
    slot.data = te::Array::allocate(given.shape, given.dtype, {kDLCPU, 0});
    std::memcpy(slot.data.memory.get(), given.data.data(), given.data.size());
  }
  for (const std::string_view bytes : plan.functions) {
    model.functions.emplace_back(std::make_shared<te::StoredFunction>(bytes));
  }
  for (const Step& step : model.steps) {
    const size_t count = std::get<Stored>(model.functions[step.function])->signature().parameters.size();
    if (step.slots.size() != count) throw StorageError("a step does not fit its function");
  }
  for (const auto& [parameter, digest] : plan.folded) {
    model.folded[std::string(parameter.name)] = {{parameter.shape, parameter.dtype}, std::string(digest)};
  }
  return model;
}

}  // namespace

std::string_view bytes_of(const te::Array& array) {
  return {static_cast<const char*>(array.memory.get()), static_cast<size_t>(array.size_in_bytes())};
}

Folded remembered(const te::Array& value) { return {{value.shape, value.dtype}, store::digest_of(bytes_of(value))}; }

void export_library(const Model& model, const std::filesystem::path& path, std::vector<std::string> compiler) {
  if (model.functions.empty()) refuse({}, "a model with no outputs cannot be exported");
  std::vector<std::string> functions(model.functions.size());
  std::vector<runtime::Artifact> variants(2 * functions.size());
  for_each_in_threads(functions.size(), [&](size_t index) {
    const Stored function = stored(model, index);
    functions[index] = function->encode();
    std::ranges::copy(function->variants(), &variants[2 * index]);
  });
  const ModelPlan plan = plan_of(model, functions);
  const driver::TemporaryFolder work;
  const std::string record = te::write_assembly({runtime::encode(plan)}, work, "tilewright_model");
  driver::export_model(plan.signature(), std::move(variants),
                       {.path = path, .compiler = std::move(compiler), .inputs = {record}});
}

std::optional<Model> load(const std::filesystem::path& path) {
  const te::Records records = te::read_records(path);
  if (records.size() != 1 || !runtime::is_model_plan(records[0])) return {};
  try {
    return model_of(runtime::decode_model_plan(records[0]));
  } catch (const StorageError& error) {
    throw StorageError(fmt::format("the model in '{}' cannot be loaded: {}", path.string(), error.what()));
  }
}

}  // namespace tw::graph
