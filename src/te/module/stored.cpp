#include "te/module/stored.h"

#include <fcntl.h>

#include "driver/c_interface.h"
#include "driver/export.h"
#include "store/formats.h"
#include "support/bytes.h"
#include "support/error.h"
#include "support/files.h"

namespace tw::te {
namespace {

namespace fs = std::filesystem;

/// Not a constant, or a library that held this code would seem to hold a record.
std::string record_mark() { return fmt::format("\x7f{}\x01", "TW-MODULE"); }

/// The result appears whole or not at all.
void make_file(std::vector<std::string> command, const fs::path& path, mode_t mode) {
  const driver::TemporaryFolder work;
  command.insert(command.end(), {"-o", work / "result"});
  driver::run_linker(command, work);
  write_file(path, File(work / "result", O_RDONLY).read_all(), mode);
}

}  // namespace

StoredFunction::StoredFunction(const driver::CompiledFunction& function)
    : variants_(driver::portable_variants(function.function(), function.target(), function.settings())) {}

StoredFunction::StoredFunction(std::string_view bytes) {
  ByteReader in(bytes);
  for (runtime::Artifact& variant : variants_) variant = runtime::decode_artifact(in.text());
  const auto layout = [](const runtime::Signature& signature) {
    return std::tuple(signature.memory, signature.parameters.size(), signature.symbols.size());
  };
  if (!in.done() || layout(variants_[0].signature) != layout(variants_[1].signature)) {
    throw StorageError("its parts do not belong together");
  }
}

std::string StoredFunction::encode() const {
  ByteWriter out;
  for (const runtime::Artifact& variant : variants_) out.text(runtime::encode(variant));
  return out.take();
}

void StoredFunction::launch(runtime::Call& call, void* stream) const {
  std::call_once(loading_, [&] {
    using Kind = driver::Target::Kind;
    const Kind kind = signature().memory == runtime::Memory::Cuda ? Kind::Cuda : Kind::Cpu;
    for (size_t index = 0; index < variants_.size(); ++index) {
      const runtime::Artifact& stored = variants_[index];
      executables_[index] = driver::load_code(
          {.plan = stored.plan, .code = stored.code, .host_symbols = stored.host_symbols}, {kind, stored.architecture});
    }
  });
  executables_[call.conditions() == runtime::Conditions{} ? 0 : 1]->launch(call, stream);
}

std::string write_assembly(const Records& records, const driver::TemporaryFolder& work, const std::string& symbol) {
  std::string bytes;
  for (const std::string& record : records) {
    ByteWriter entry;
    entry.text(store::encode_entry(store::entry_name("module", store::digest_of(record)), record));
    bytes += record_mark() + entry.take();
  }
  write_file(work / "records", bytes);
  // "R" keeps the section, although nothing refers to it.
  std::string text = ".section .note.GNU-stack,\"\",%progbits\n.section .tilewright,\"aR\",%progbits\n";
  if (!symbol.empty()) {
    text += fmt::format(".globl {0}, {0}_size\n.balign 8\n{0}_size: .quad {1}\n.set {0}, . + {2}\n", symbol,
                        records.at(0).size(), bytes.find(records[0]));
  }
  write_file(work / "module.s", fmt::format("{}.incbin {}\n", text, driver::string_literal(work / "records")));
  return work / "module.s";
}

void save_object(const Records& records, const fs::path& path, std::vector<std::string> compiler) {
  const driver::TemporaryFolder work;
  compiler.insert(compiler.end(), {"-c", write_assembly(records, work)});
  make_file(std::move(compiler), path, 0666);
}

void save_library(const Records& records, const driver::CompiledFunction* entry, const fs::path& path,
                  std::vector<std::string> compiler) {
  const driver::TemporaryFolder work;
  const std::string assembly = write_assembly(records, work);
  if (entry == nullptr) return link_objects({assembly}, path, std::move(compiler));
  compiler.push_back(assembly);
  // The library records its own name, so it is linked under the one that it will have.
  const std::string name = path.extension() == ".so" ? path.filename().string() : "module.so";
  const driver::ExportedFiles files =
      driver::export_library(entry->function(), entry->target(), entry->settings(), {work / name, "", compiler});
  write_file(path, File(files.library, O_RDONLY).read_all(), 0777);
}

void link_objects(const std::vector<std::string>& inputs, const fs::path& path, std::vector<std::string> compiler) {
  compiler.insert(compiler.end(), {"-shared", "-fPIC"});
  compiler.insert(compiler.end(), inputs.begin(), inputs.end());
  make_file(std::move(compiler), path, 0777);
}

Records read_records(const fs::path& path) {
  const std::string bytes = File(path, O_RDONLY).read_all();
  const std::string mark = record_mark();
  Records records;
  for (size_t at = bytes.find(mark); at != std::string::npos; at = bytes.find(mark, at)) {
    try {
      const std::string_view entry = ByteReader(std::string_view(bytes).substr(at + mark.size())).text();
      records.push_back(store::decode_entry(entry).value);
      at = entry.data() + entry.size() - bytes.data();
    } catch (const StorageError& error) {
      throw StorageError(fmt::format("the module in '{}' cannot be loaded: {}", path.string(), error.what()));
    }
  }
  return records;
}

}  // namespace tw::te
