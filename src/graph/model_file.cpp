#include <fcntl.h>

#include <cstring>

#include "graph/model.h"
#include "store/formats.h"
#include "support/bytes.h"
#include "support/error.h"
#include "support/files.h"

// A mark, a version, the digest of the contents, and the contents.

namespace tw::graph {
namespace {

constexpr std::string_view kMark = "TW-MODEL";
constexpr uint64_t kVersion = 1;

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

std::string encode(const Model& model) {
  std::vector<std::string> functions(model.functions.size());
  for_each_in_threads(functions.size(), [&](size_t index) {
    const auto* stored = std::get_if<std::shared_ptr<te::StoredFunction>>(&model.functions[index]);
    functions[index] = stored ? (*stored)->encode() : te::StoredFunction(*std::get<0>(model.functions[index])).encode();
  });
  ByteWriter out;
  const auto number = [&](auto value) { out.number(static_cast<uint64_t>(value)); };
  number(model.memory);
  write_list(out, model.slots, [&](const Slot& slot) {
    number(slot.role);
    write_list(out, slot.type.shape, number);
    out.text(name_of(slot.type.dtype));
    out.text(slot.name);
    if (slot.role != Slot::Role::Constant) return;
    out.text({static_cast<const char*>(slot.data.memory.get()), static_cast<size_t>(slot.data.size_in_bytes())});
  });
  write_list(out, functions, [&](const std::string& bytes) { out.text(bytes); });
  write_list(out, model.steps, [&](const Step& step) {
    number(step.function);
    write_list(out, step.slots, number);
  });
  write_list(out, model.outputs, number);
  return out.take();
}

Model decode(std::string_view bytes) {
  ByteReader in(bytes);
  const auto below = [&](size_t limit) {
    const size_t value = in.number();
    require(value < limit);
    return value;
  };
  Model model{static_cast<runtime::Memory>(below(static_cast<size_t>(runtime::Memory::Cuda) + 1))};
  model.slots = read_list(in, [&] {
    Slot slot{static_cast<Slot::Role>(below(static_cast<size_t>(Slot::Role::Output) + 1))};
    slot.type.shape = read_list(in, [&] { return static_cast<int64_t>(in.number()); });
    const std::optional<DType> dtype = parse_dtype(in.text());
    require(dtype.has_value());
    slot.type.dtype = *dtype;
    slot.name = in.text();
    if (slot.role != Slot::Role::Constant) return slot;
    const std::string_view data = in.text();
    slot.data = te::Array::allocate(slot.type.shape, *dtype, {kDLCPU, 0});
    require(data.size() == static_cast<size_t>(slot.data.size_in_bytes()));
    std::memcpy(slot.data.memory.get(), data.data(), data.size());
    return slot;
  });
  model.functions = read_list(in, [&] { return Model::Function(std::make_shared<te::StoredFunction>(in.text())); });
  const auto slot = [&] { return below(model.slots.size()); };
  model.steps = read_list(in, [&] {
    Step step{below(model.functions.size()), read_list(in, slot)};
    require(step.slots.size() == std::get<1>(model.functions[step.function])->signature().parameters.size());
    return step;
  });
  model.outputs = read_list(in, slot);
  require(in.done());
  return model;
}

}  // namespace

void save(const Model& model, const std::filesystem::path& path) {
  const std::string contents = encode(model);
  ByteWriter out;
  out.number(kVersion);
  out.text(store::digest_of(contents));
  out.text(contents);
  write_file(path, out.take().insert(0, kMark));
}

std::optional<Model> load(const std::filesystem::path& path) {
  const File file(path, O_RDONLY);
  if (file.read(0, kMark.size()) != kMark) return {};
  const std::string bytes = file.read_all();
  try {
    ByteReader in(std::string_view(bytes).substr(kMark.size()));
    if (const uint64_t version = in.number(); version != kVersion) {
      throw StorageError(fmt::format("its format is version {}, and this release reads {}", version, kVersion));
    }
    const std::string_view digest = in.text();
    const std::string_view contents = in.text();
    if (!in.done() || digest != store::digest_of(contents)) throw StorageError("its checksum is wrong");
    return decode(contents);
  } catch (const StorageError& error) {
    throw StorageError(fmt::format("the model in '{}' cannot be loaded: {}", path.string(), error.what()));
  }
}

}  // namespace tw::graph
