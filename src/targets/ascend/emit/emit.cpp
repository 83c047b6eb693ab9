#include "targets/ascend/emit/emit.h"

#include <utility>

#include "support/join.h"
#include "targets/ascend/emit/kernel.h"

namespace tw::ascend {
namespace {

/// What the file or its headers use, besides the names that CUDA reserves too. Build systems rename the first.
constexpr std::string_view kTakenNames =
    "call stream std AscendC half bfloat16_t int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t size_t "
    "aclrtStream block_idx block_num g_coreType QuantMode_t F322F16 F322BF16 NoQuant AIC AIV MIX";

/// Stands for the file's hash in the kernels' names. No identifier holds it.
constexpr std::string_view kHashMark = "@@@@@@@@@@@@";
constexpr int64_t kScratchAlignment = 512;

constexpr std::string_view kWorkspaceClass = R"(
// Each stream keeps its memory between launches, since giving it back would mean waiting for the kernel.
class tw_Workspaces {
 public:
  // Held until all kernels that use the memory are queued.
  std::mutex mutex;

  uint8_t* get(aclrtStream stream, size_t bytes) {
    int32_t device = 0;
    aclrtGetDevice(&device);
    std::map<aclrtStream, Memory>& streams = devices_[device];
    const auto found = streams.find(stream);
    if (found != streams.end() && found->second.bytes >= bytes) return static_cast<uint8_t*>(found->second.address);
    if (found != streams.end()) {
      aclrtSynchronizeStream(stream);
      aclrtFree(found->second.address);
      streams.erase(found);
    } else if (streams.size() == 16) {  // Most of them have probably been destroyed.
      aclrtSynchronizeDevice();
      release(streams);
    }
    void* address = nullptr;
    if (aclrtMalloc(&address, bytes, ACL_MEM_MALLOC_HUGE_FIRST) != ACL_SUCCESS) throw std::bad_alloc();
    streams[stream] = {address, bytes};
    return static_cast<uint8_t*>(address);
  }

  ~tw_Workspaces() {
    for (auto& device : devices_) release(device.second);
  }

 private:
  struct Memory {
    void* address;
    size_t bytes;
  };

  static void release(std::map<aclrtStream, Memory>& streams) {
    for (auto& stream : streams) aclrtFree(stream.second.address);
    streams.clear();
  }

  std::map<int32_t, std::map<aclrtStream, Memory>> devices_;
};
)";

std::string marked_name(const Kernel& kernel) { return fmt::format("{}_{}", kernel.name, kHashMark); }

class EntryWriter {
 public:
  EntryWriter(File& file, cxx::Helpers& helpers)
      : file_(file), function_(file.function), out_{helpers, file.names, Facts(function_, Kernel{}), function_.span} {}

  std::string write() {
    write_head();
    if (!function_.scratch.empty()) write_scratch();
    for (const Kernel& kernel : function_.kernels) write_launch(kernel);
    return lines_.text + "}\n";
  }

 private:
  std::string name_of(const Parameter& parameter) {
    const auto* tensor = std::get_if<Buffer>(&parameter);
    return tensor != nullptr ? file_.addresses.at(*tensor) : file_.names.of(std::get<Var>(parameter));
  }

  void write_head() {
    std::vector<std::string> parameters;
    cxx::Lines conversions{.depth = 1};
    const auto add_scalar = [&](std::string_view type, const Var& var, bool converts) {
      const std::string& name = file_.names.of(var);
      const std::string passed = converts ? file_.names.fresh(name + "_passed") : name;
      parameters.push_back(fmt::format("{} {}", type, passed));
      if (converts) conversions.line("const {0} {1} = {0}({2});", scalar_type(var->dtype), name, passed);
    };
    for (const Parameter& parameter : function_.parameters) {
      if (const Var* var = std::get_if<Var>(&parameter)) {
        add_scalar(passed_type((*var)->dtype), *var, bits((*var)->dtype) == 64);
      } else {
        parameters.push_back("uint8_t* " + name_of(parameter));
      }
    }
    for (const Var& symbol : function_.symbols) add_scalar("int64_t", symbol, true);
    parameters.emplace_back("aclrtStream stream");
    lines_.line(R"(extern "C" void call({}) {{)", join(parameters, ", ", std::identity()));
    lines_.text += conversions.text;
    lines_.depth = 1;
  }

  void write_scratch() {
    std::vector<Expr> offsets = {integer(0, DType::I64)};
    for (const Buffer& tensor : function_.scratch) {
      // Rows may be padded.
      std::vector<Expr> room = tensor->shape;
      if (room.size() > 1) room.back() = tensor->strides.end()[-2];
      Expr size = integer(bytes(tensor->dtype), DType::I64);
      for (const Expr& extent : room) size = size * cast(DType::I64, maximum(extent, 1));
      offsets.push_back(out_.facts.simplify(offsets.back() + ceil_div(size, kScratchAlignment) * kScratchAlignment));
    }
    lines_.line("static tw_Workspaces tw_workspaces;");
    lines_.line("const std::lock_guard<std::mutex> tw_lock(tw_workspaces.mutex);");
    lines_.line("uint8_t* const tw_memory = tw_workspaces.get(stream, {});", out_.print(offsets.back()).text);
    for (size_t i = 0; i < function_.scratch.size(); ++i) {
      lines_.line("uint8_t* const {} = tw_memory + {};", name_of(function_.scratch[i]),
                  out_.print(offsets[i]).as(cxx::Binding::Product));
    }
  }

  void write_launch(const Kernel& kernel) {
    out_.span = kernel.span;
    const Expr count = out_.facts.simplify(launched_cores(kernel));
    if (as_int(count).value_or(1) <= 0) return;
    std::string blocks = out_.print(count).text;
    if (!as_int(count)) {
      lines_.line("if (const int tw_blocks = {}; tw_blocks > 0) {{", std::exchange(blocks, "tw_blocks"));
      ++lines_.depth;
    }
    std::vector<std::string> arguments;
    for (const Parameter& parameter : kernel_parameters(function_)) arguments.push_back(name_of(parameter));
    std::vector<std::string> on_cpu = {marked_name(kernel), blocks};
    on_cpu.insert(on_cpu.end(), arguments.begin(), arguments.end());
    lines_.text += "#ifdef ASCENDC_CPU_DEBUG\n";
    write_list(lines_, "ICPU_RUN_KF", on_cpu, ";");
    lines_.text += "#else\n";
    write_list(lines_, fmt::format("{}<<<{}, nullptr, stream>>>", marked_name(kernel), blocks), arguments, ";");
    lines_.text += "#endif\n";
    if (as_int(count)) return;
    --lines_.depth;
    lines_.line("}}");
  }

  File& file_;
  const Function& function_;
  Printer out_;
  cxx::Lines lines_;
};

/// Replaces each mark by digits of the text's FNV-1a hash, which is the same on every machine.
std::string with_hash(std::string text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  const std::string digits = fmt::format("{:016x}", hash ^ hash >> 32);
  for (size_t at = 0; (at = text.find(kHashMark, at)) != std::string::npos;) {
    text.replace(at, kHashMark.size(), digits, 0, kHashMark.size());
  }
  return text;
}

}  // namespace

std::string emit(const Function& function, const Device& device) {
  File file{function};
  file.names.avoid_identifiers_in(kTakenNames);
  for (const Parameter& parameter : kernel_parameters(function)) {
    if (const auto* tensor = std::get_if<Buffer>(&parameter)) {
      file.addresses[*tensor] = file.names.fresh(file.names.of(*tensor) + "_gm");
    } else {
      file.names.of(std::get<Var>(parameter));
    }
  }
  const std::string kernels = join(function.kernels, "", [&](const Kernel& kernel) {
    return write_kernel(file, kernel, marked_name(kernel)) + "\n";
  });
  cxx::Helpers host_helpers("inline", "tw_host_", false);
  const std::string entry = EntryWriter(file, host_helpers).write();
  const bool has_scratch = !function.scratch.empty();
  return with_hash(fmt::format(R"(// Generated by Tilewright for Atlas {}, with {} AI cores.
{}#include "acl/acl.h"
#include "kernel_operator.h"

namespace {{

{}{}{}{}
}}  // namespace

{}{})",
                               device.part == "a2" ? "A2" : "A3", device.cores,
                               has_scratch ? "#include <map>\n#include <mutex>\n#include <new>\n\n" : "",
                               cxx::integer_aliases(), file.helpers.helpers(), host_helpers.helpers(),
                               has_scratch ? kWorkspaceClass : "", kernels, entry));
}

}  // namespace tw::ascend
