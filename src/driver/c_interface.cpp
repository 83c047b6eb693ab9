#include "driver/c_interface.h"

#include <algorithm>

#include "support/error.h"
#include "support/join.h"
#include "targets/cxx/names.h"

namespace tw::driver {
namespace {

using runtime::ParameterSpec;

/// Line ends would leave a comment, and so would a backslash or its trigraph before one.
std::string comment(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == '\\' || c == '?'; }, '_');
  return "// " + text + "\n";
}

std::string scalar_type(DType dtype) {
  if (dtype == DType::Bool) return "bool";
  if (dtype == DType::F64) return "double";
  if (dtype == DType::F32 || dtype == DType::TF32) return "float";
  return fmt::format("{}int{}_t", is_signed_integer(dtype) ? "" : "u", 8 * bytes(dtype));
}

std::string describe(const ParameterSpec& spec) {
  const auto list = [](const std::vector<runtime::Formula>& sizes) {
    return "(" + join(sizes, ", ", [](const runtime::Formula& size) { return size.text; }) + ")";
  };
  const std::string text = fmt::format("  {}: {}", spec.name, name_of(spec.dtype));
  if (!spec.is_tensor) return is_float(spec.dtype) && bits(spec.dtype) < 32 ? text + ", as its bits" : text;
  const char* use = spec.written ? "written" : spec.touched ? "read" : "unused, so it may be null";
  return fmt::format("{}, shape {}, strides {}; {}", text, list(spec.shape), list(spec.strides), use);
}

bool is_cuda(const CInterface& interface) { return interface.signature.memory == runtime::Memory::Cuda; }

/// The number keeps it apart from keywords, macros and the other parameters.
std::string parameter_name(const CInterface& interface, size_t index) {
  return fmt::format("p{}_{}", index, identifier_part(interface.signature.parameters[index].name));
}

std::string prototype(const CInterface& interface) {
  std::vector<std::string> parameters;
  for (const ParameterSpec& spec : interface.signature.parameters) {
    const size_t index = parameters.size();
    std::string type = spec.is_tensor ? "const TilewrightTensor*" : scalar_type(spec.dtype);
    if (std::ranges::count(interface.pointers, index) > 0) type = "void*";
    parameters.push_back(fmt::format("{} {}", type, parameter_name(interface, index)));
  }
  if (is_cuda(interface)) parameters.emplace_back("void* stream");
  return fmt::format("TilewrightStatus {}_launch({})", interface.name,
                     parameters.empty() ? "void" : join(parameters, ", ", std::identity()));
}

std::string embedded_artifacts(const std::vector<runtime::Artifact>& variants) {
  std::vector<std::string> encoded;
  for (runtime::Artifact artifact : variants) {
    if (artifact.signature.memory == runtime::Memory::Host) artifact.code.clear();
    artifact.source.clear();
    encoded.push_back(encode(artifact));
  }
  return fmt::format(
      "const char* const tilewright_artifacts[] = {{{}}};\n"
      "const uint64_t tilewright_artifact_sizes[] = {{{}}};\n",
      join(encoded, ",\n", string_literal),
      join(encoded, ", ", [](const std::string& bytes) { return std::to_string(bytes.size()); }));
}

std::string host_entries(const std::vector<runtime::Artifact>& variants) {
  std::string declarations;
  std::string table;
  int count = 0;
  for (const runtime::Artifact& artifact : variants) {
    for (const runtime::HostSymbol& symbol : artifact.host_symbols) {
      declarations += fmt::format("void entry{}(void) __asm__({});\n", count, string_literal(symbol.name));
      table += fmt::format("entry{}, ", count++);
    }
  }
  return fmt::format("{}void (*const tilewright_host_entries[])(void) = {{{}0}};\n", declarations, table);
}

}  // namespace

std::string identifier_part(std::string_view text) {
  std::string part;
  for (const char c : text) {
    if (cxx::is_word_character(c)) {
      part += c;
    } else if (!part.ends_with('_')) {
      part += '_';
    }
  }
  return part;
}

std::string string_literal(std::string_view bytes) {
  constexpr size_t kBytesPerLine = 1024;
  std::string text = "\"";
  for (size_t index = 0; index < bytes.size(); ++index) {
    if (index > 0 && index % kBytesPerLine == 0) text += "\"\n\"";
    text += fmt::format("\\{:o}", static_cast<uint8_t>(bytes[index]));
  }
  return text + "\"";
}

std::string c_tables(const std::vector<runtime::Artifact>& variants) {
  return embedded_artifacts(variants) + host_entries(variants);
}

std::string c_declarations(const CInterface& interface) {
  const runtime::Signature& signature = interface.signature;
  std::string about = comment(fmt::format("Runs {}, compiled for {}. Any number of threads may call it at once.",
                                          signature.name, interface.variants[0].architecture));
  about += comment(is_cuda(interface) ? "It queues the work on `stream`, a cudaStream_t or null, and does not wait."
                                      : "It returns when the work is done.");
  for (const ParameterSpec& spec : signature.parameters) about += comment(describe(spec));
  return fmt::format(R"(
#ifdef __cplusplus
extern "C" {{
#endif

{}{};

// Why this thread's last failed call failed. The text lasts until its next failure.
const char* {}_error(void);

#ifdef __cplusplus
}}
#endif
)",
                     about, prototype(interface), interface.name);
}

std::string c_definitions(const CInterface& interface) {
  std::string arguments;
  const auto& parameters = interface.signature.parameters;
  for (size_t index = 0; index < parameters.size(); ++index) {
    arguments += fmt::format("{}{}, ", parameters[index].is_tensor ? "" : "&", parameter_name(interface, index));
  }
  const char* launch = interface.is_model ? "tilewright_launch_model" : "tilewright_launch_kernel";
  return fmt::format(R"(
TilewrightStatus {}(const void* const* arguments, void* stream);
const char* tilewright_exported_error(void);
const uint64_t tilewright_function_count = {};
{}
{} {{
  const void* const arguments[] = {{{}0}};
  return {}(arguments, {});
}}

const char* {}_error(void) {{ return tilewright_exported_error(); }}
)",
                     launch, interface.variants.size() / 2, c_tables(interface.variants), prototype(interface),
                     arguments, launch, is_cuda(interface) ? "stream" : "0", interface.name);
}

}  // namespace tw::driver
