#include "driver/export.h"

#include <fcntl.h>

#include "driver/c_interface.h"
#include "driver/cached_variant.h"
#include "driver/foreign_code.h"
#include "driver/tools.h"
#include "runtime/arm_features.h"
#include "store/build_id.h"
#include "support/error.h"
#include "support/files.h"
#include "targets/host/interface.h"
#include "targets/llvm/machine.h"

namespace tw::driver {
namespace {

namespace fs = std::filesystem;

std::string link_library(const CInterface& interface, const std::string& header, const std::string& file_name,
                         const ExportRequest& request) {
  const bool is_foreign = interface.signature.memory == runtime::Memory::Host &&
                          llvm::Machine::named(interface.variants[0].architecture).is_foreign();
  std::vector<std::string> command = request.compiler;
  if (command.empty()) command = {is_foreign ? kCrossCompiler : "cc"};
  command.insert(command.end(), request.inputs.begin(), request.inputs.end());
  const std::string runtime = "libtilewright_deploy.a";
  const std::string archive = is_foreign ? cross_built(runtime) : store::library_folder() + "/" + runtime;
  const TemporaryFolder work;
  const auto add_input = [&](const std::string& name, std::string_view bytes) {
    command.push_back(work / name);
    write_file(command.back(), bytes);
  };
  add_input("kernel.c", header + c_definitions(interface));
  if (interface.signature.memory == runtime::Memory::Host) {
    for (size_t i = 0; i < interface.variants.size(); ++i)
      add_input(fmt::format("{}.o", i), interface.variants[i].code);
  }
  // All else is hidden, so that libraries with kernels of one name, or from different releases, can share a process.
  write_file(work / "exports", fmt::format("{{ global: {0}_launch; {0}_error; local: *; }};", interface.name));
  command.insert(command.end(),
                 {"-Xlinker", "--version-script=" + work / "exports", "-Xlinker", "-soname=" + file_name});
  // It is never unloaded, since its threads never end.
  command.insert(command.end(), {"-shared", "-fPIC", "-s", "-Wl,--gc-sections,-z,defs,-z,nodelete,-z,noexecstack"});
  command.insert(command.end(), {archive, "-l:libstdc++.so.6", "-lm", "-ldl", "-pthread", "-o", work / "library.so"});
  run_linker(command, work);
  return File(work / "library.so", O_RDONLY).read_all();
}

/// A name for the machine that the library can check for, and that its user can look up: a level of x86, or an Arm
/// processor with its features spelt out.
std::string checkable_arch(std::string arch, const llvm::Machine& machine) {
  if (!arch.starts_with("aarch64")) return machine.level();
  for (const runtime::ArmFeature& feature : runtime::kArmFeatures) {
    const std::string added = fmt::format(",+{}", feature.name);
    if (machine.has(feature.name) && (arch + ",").find(added + ",") == std::string::npos) arch += added;
  }
  return arch;
}

ExportedFiles files_for(const fs::path& path) {
  std::string stem = path.filename();
  const bool names_library = stem.ends_with(".so");
  if (names_library) stem.resize(stem.size() - 3);
  if (names_library && stem.starts_with("lib") && stem != "lib") stem.erase(0, 3);
  if (stem.empty() || stem == "." || stem == "..") {
    refuse({}, "'{}' does not name a library; give a path such as build/libgemm.so", path.string());
  }
  return {names_library ? path : path.parent_path() / ("lib" + stem + ".so"), path.parent_path() / (stem + ".h")};
}

std::string c_name(const std::string& chosen, const fs::path& header) {
  const auto starts_well = [](const std::string& name) { return name[0] < '0' || name[0] > '9'; };
  if (chosen.empty()) {
    const std::string name = identifier_part(header.stem().string());
    return starts_well(name) ? name : "kernel_" + name;
  }
  if (identifier_part(chosen) != chosen || !starts_well(chosen)) {
    refuse({}, "the name '{}' is not a C identifier; use ASCII letters, digits and '_'", chosen);
  }
  return chosen;
}

void write_files(const CInterface& interface, const ExportedFiles& files, const ExportRequest& request) {
  const std::string header = File(store::library_folder() + "/include/tilewright/kernel_abi.h", O_RDONLY).read_all() +
                             c_declarations(interface);
  write_file(files.library, link_library(interface, header, files.library.filename(), request), 0777);
  write_file(files.header, header);
}

}  // namespace

runtime::Artifact variant_to_link(const runtime::Conditions& conditions, Function function, const Target& target,
                                  const Settings& settings) {
  const runtime::Signature signature = host::signature_of(function, target.memory());
  function = host::variant_of(std::move(function), signature, conditions);
  // Both variants' symbols are in one library.
  if (conditions != runtime::Conditions{}) {
    for (Kernel& kernel : function.kernels) kernel.name += "_safe";
  }
  return artifact_of(cached_variant(function, signature, target, settings), signature, target);
}

std::array<runtime::Artifact, 2> portable_variants(const Function& function, Target target, const Settings& settings) {
  if (target.kind == Target::Kind::Simulator) {
    refuse({}, R"(a simulated kernel cannot be exported; compile it with target="cpu" or "cuda")");
  }
  target.require_native_runtime("exported");
  if (target.kind == Target::Kind::Cpu) {
    target.architecture = checkable_arch(target.architecture, llvm::Machine::named(target.architecture));
  }
  constexpr runtime::Conditions kAny{.aligned = false, .disjoint = false, .ragged_symbols = ~uint64_t{0}};
  return {variant_to_link({}, function, target, settings), variant_to_link(kAny, function, target, settings)};
}

ExportedFiles export_library(const Function& function, const Target& target, const Settings& settings,
                             const ExportRequest& request) {
  ExportedFiles files = files_for(request.path);
  const std::string name = c_name(request.name, files.header);
  const auto [best, safe] = portable_variants(function, target, settings);
  write_files({name, best.signature, {best, safe}, request.pointers}, files, request);
  return files;
}

ExportedFiles export_model(runtime::Signature signature, std::vector<runtime::Artifact> variants,
                           const ExportRequest& request) {
  ExportedFiles files = files_for(request.path);
  write_files({c_name(request.name, files.header), std::move(signature), std::move(variants), {}, true}, files,
              request);
  return files;
}

}  // namespace tw::driver
