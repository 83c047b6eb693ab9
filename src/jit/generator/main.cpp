// Runs during the build: compiles the general kernels, and links them into one object file for the library.

#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>

#include "driver/c_interface.h"
#include "driver/export.h"
#include "driver/tools.h"
#include "jit/definitions/catalogue.h"
#include "runtime/thread_pool.h"
#include "support/error.h"
#include "support/files.h"
#include "te/automatic/automatic.h"

namespace tw::jit {
namespace {

constexpr std::string_view kVirtual = "compute_";

struct Job {
  driver::Target target;
  te::Hardware hardware;
  size_t index = 0;
  runtime::Conditions conditions;
};

driver::Target target_named(const std::string& architecture) {
  if (architecture.starts_with("sm_")) return driver::parse_target("cuda -arch=" + architecture);
  if (!architecture.starts_with(kVirtual)) return driver::parse_target("cpu -arch=" + architecture);
  // The driver finishes PTX for this or any later GPU, of which sm_86 has the least shared memory.
  driver::Target target = driver::parse_target("cuda -arch=sm_" + architecture.substr(kVirtual.size()));
  target.architecture = architecture;
  target.device.shared_bytes = std::min(target.device.shared_bytes, gpu::Device::of(86).shared_bytes);
  return target;
}

std::vector<Job> list_jobs(std::span<const std::string> architectures) {
  std::vector<Job> jobs;
  for (const std::string& architecture : architectures) {
    const driver::Target target = target_named(architecture);
    const te::Hardware hardware = te::hardware_of(target);
    for (size_t index = 0; index < general_catalogue().size(); ++index) {
      for (const runtime::Conditions& conditions : general_conditions(general_catalogue()[index], hardware))
        jobs.push_back({target, hardware, index, conditions});
    }
  }
  return jobs;
}

/// A driver refuses PTX that is marked as newer than itself, and these kernels use nothing that CUDA 13.0 lacks.
void mark_for_oldest_driver(std::string& ptx) {
  const size_t start = ptx.find("\n.version ");
  ensure(start != std::string::npos, "PTX states its version");
  ptx.replace(start, ptx.find('\n', start + 1) - start, "\n.version 9.0");
}

runtime::Artifact compile_job(const Job& job) {
  Function function = general_function(general_catalogue()[job.index], job.conditions, job.hardware);
  // The CPU's kernels share one namespace.
  const std::string prefix = driver::identifier_part(function.name + "_" + job.target.architecture);
  for (Kernel& kernel : function.kernels) kernel.name = fmt::format("{}_{}", prefix, kernel.name);
  runtime::Artifact artifact = driver::variant_to_link(job.conditions, std::move(function), job.target, {});
  if (job.target.architecture.starts_with(kVirtual)) mark_for_oldest_driver(artifact.code);
  return artifact;
}

std::vector<runtime::Artifact> compile_jobs(const std::vector<Job>& jobs) {
  std::vector<runtime::Artifact> artifacts(jobs.size());
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(runtime::thread_count());
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (size_t job = next++; job < jobs.size(); job = next++) artifacts[job] = compile_job(jobs[job]);
    });
  }
  for (std::future<void>& worker : workers) worker.get();
  return artifacts;
}

/// An array of `EmbeddedRow`, in C.
std::string embedded_rows(const std::vector<Job>& jobs, const std::vector<runtime::Artifact>& artifacts) {
  std::string rows;
  size_t entries = 0;
  for (size_t job = 0; job < jobs.size(); ++job) {
    rows += fmt::format("{{{}, {}, {:d}, {}}},\n", driver::string_literal(artifacts[job].architecture), jobs[job].index,
                        jobs[job].conditions == runtime::Conditions{}, entries);
    entries += artifacts[job].host_symbols.size();
  }
  return "const struct { const char* a; uint32_t b, c, d; } tilewright_general_rows[] = {\n" + rows + "{0}};\n";
}

void generate(const std::string& output, const std::string& compiler, std::span<const std::string> architectures) {
  const std::vector<Job> jobs = list_jobs(architectures);
  const std::vector<runtime::Artifact> artifacts = compile_jobs(jobs);

  const driver::TemporaryFolder work;
  write_file(work / "tables.c", "#include <stdint.h>\n" + driver::c_tables(artifacts) + embedded_rows(jobs, artifacts));
  std::vector<std::string> command{
      compiler,          "-r", "-nostdlib", "-fPIC", "-fvisibility=hidden", "-Wl,-z,noexecstack",
      work / "tables.c", "-o", output};
  for (size_t job = 0; job < jobs.size(); ++job) {
    if (artifacts[job].host_symbols.empty()) continue;
    command.push_back(work / fmt::format("{}.o", job));
    write_file(command.back(), artifacts[job].code);
  }
  driver::run_linker(command, work);
}

}  // namespace
}  // namespace tw::jit

int main(int count, char** words) try {
  if (count < 4) throw std::invalid_argument("usage: tilewright-generate OUTPUT C_COMPILER ARCHITECTURE...");
  tw::jit::generate(words[1], words[2], std::vector<std::string>(words + 3, words + count));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "tilewright-generate: " << error.what() << "\n";
  return 1;
}
