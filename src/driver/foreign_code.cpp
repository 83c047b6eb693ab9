#include "driver/foreign_code.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <mutex>
#include <sstream>

#include "driver/tools.h"
#include "runtime/artifact.h"
#include "store/build_id.h"
#include "support/arithmetic.h"
#include "support/bytes.h"
#include "support/error.h"
#include "support/files.h"
#include "targets/llvm/machine.h"

// An emulated call is checked here, and launched in a process of its own by src/emulated/main.cpp.

namespace tw::driver {
namespace {

/// A copy of a call's tensors, in which they overlap and are aligned as they are in memory.
class MemoryImage {
 public:
  explicit MemoryImage(const runtime::Call& call) {
    for (size_t parameter = 0; parameter < call.parameters().size(); ++parameter) {
      const std::span<char> memory = call.memory_of(parameter);
      if (!memory.empty()) pieces_.push_back({parameter, memory});
    }
    std::ranges::sort(pieces_, {}, &Piece::address);
    uintptr_t end = 0;
    for (Piece& piece : pieces_) {
      piece.offset = piece.address() < end ? bytes.size() - (end - piece.address())
                                           : round_up(std::ssize(bytes), kPage) + piece.address() % kPage;
      end = std::max(end, piece.address() + piece.memory.size());
      if (piece.offset + piece.memory.size() > kMostBytes) {
        throw DeviceError(fmt::format("{}: an emulated call takes at most 1 GiB of tensors", call.signature().name));
      }
      bytes.resize(std::max(bytes.size(), piece.offset + piece.memory.size()));
      std::ranges::copy(piece.memory, &bytes[piece.offset]);
    }
  }

  /// Nothing for a slot that is not a tensor's.
  [[nodiscard]] std::optional<size_t> offset_of(size_t slot) const {
    const auto found = std::ranges::find(pieces_, slot, &Piece::parameter);
    return found == pieces_.end() ? std::nullopt : std::optional(found->offset);
  }

  /// Only changes are written, since what lies between a tensor's elements may be another thread's.
  void copy_back(std::string_view after) const {
    ensure(after.size() == bytes.size(), "the emulated launch gave back memory of another size");
    for (const Piece& piece : pieces_) {
      for (size_t i = 0; i < piece.memory.size(); ++i) {
        if (after[piece.offset + i] != bytes[piece.offset + i]) piece.memory[i] = after[piece.offset + i];
      }
    }
  }

  std::string bytes;

 private:
  static constexpr size_t kMostBytes = size_t{1} << 30;
  static constexpr int64_t kPage = runtime::kWorkspaceAlignment;

  struct Piece {
    size_t parameter = 0;
    std::span<char> memory;
    size_t offset = 0;

    [[nodiscard]] uintptr_t address() const { return reinterpret_cast<uintptr_t>(memory.data()); }
  };
  std::vector<Piece> pieces_;
};

std::vector<std::string> emulator_command() {
  const char* text = std::getenv("TILEWRIGHT_EMULATOR");
  std::istringstream words(text != nullptr ? text : "");
  return {std::istream_iterator<std::string>(words), {}};
}

class ForeignCode final : public runtime::Executable {
 public:
  ForeignCode(const Variant& variant, const Target& target, llvm::Machine machine)
      : artifact_{.plan = variant.plan, .architecture = target.architecture, .host_symbols = variant.host_symbols},
        object_(variant.code),
        machine_(std::move(machine)) {}

  void launch(runtime::Call& call, void* /*stream*/) const override {
    const std::vector<std::string> emulator = machine_.is_foreign() ? emulator_command() : std::vector<std::string>();
    if (emulator.empty()) {
      throw DeviceError(fmt::format(R"({}: {}; compile it with target="cpu", or export it for a machine that can)",
                                    call.signature().name, machine_.obstacle_to_running()));
    }
    // Sizes that the launcher refuses are refused before the emulator starts.
    const runtime::KernelArguments arguments(artifact_.plan, call);
    grids_of(artifact_.plan, call);
    emulate(emulator, call);
  }

 private:
  void emulate(std::vector<std::string> command, const runtime::Call& call) const {
    const MemoryImage image(call);
    const TemporaryFolder work;
    write_file(work / "kernel.so", library());
    write_file(work / "request", request_for(call, image));
    write_file(work / "memory", image.bytes);
    command.insert(command.end(),
                   {cross_built("tilewright-emulated"), work / "kernel.so", work / "request", work / "memory"});
    const ToolResult result = run_tool(command, work);
    if (result.start_error != 0) {
      throw DeviceError(fmt::format("TILEWRIGHT_EMULATOR names '{}', which cannot be run: {}", command[0],
                                    std::generic_category().message(result.start_error)));
    }
    image.copy_back(File(work / "memory", O_RDONLY).read_all());
    if (result.status != 0) throw DeviceError(fmt::format("under {}: {}", command[0], result.complaints));
  }

  [[nodiscard]] std::string request_for(const runtime::Call& call, const MemoryImage& image) const {
    runtime::Artifact artifact = artifact_;
    artifact.signature = call.signature();
    ByteWriter request;
    request.text(encode(artifact));
    for (size_t slot = 0; slot < call.slots().size(); ++slot) {
      const std::optional<size_t> offset = image.offset_of(slot);
      request.number(offset ? 1 : 0);
      request.number(offset.value_or(call.slots()[slot]));
    }
    return request.take();
  }

  const std::string& library() const {
    const std::lock_guard lock(linking_);
    if (!library_.empty()) return library_;
    const TemporaryFolder work;
    write_file(work / "kernel.o", object_);
    // It gets no more than it would find if it were loaded on an Arm machine.
    run_linker({kCrossCompiler, "-shared", "-nostdlib", "-Wl,-z,defs", work / "kernel.o", "-lm", "-lc", "-o",
                work / "kernel.so"},
               work);
    library_ = File(work / "kernel.so", O_RDONLY).read_all();
    return library_;
  }

  runtime::Artifact artifact_;
  std::string object_;
  llvm::Machine machine_;
  mutable std::mutex linking_;
  mutable std::string library_;
};

}  // namespace

std::string cross_built(const std::string& name) {
  std::string path = store::library_folder() + "/aarch64/" + name;
  if (!std::filesystem::exists(path)) {
    throw StorageError(
        fmt::format("this build of Tilewright has no runtime for AArch64 ('{}'); run `make aarch64`", path));
  }
  return path;
}

std::unique_ptr<runtime::Executable> load_if_foreign(const Variant& variant, const Target& target) {
  llvm::Machine machine = llvm::Machine::named(target.architecture);
  if (machine.obstacle_to_running().empty()) return nullptr;
  return std::make_unique<ForeignCode>(variant, target, std::move(machine));
}

}  // namespace tw::driver
