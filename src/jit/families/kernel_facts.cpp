#include "jit/families/kernel_facts.h"

#include <algorithm>
#include <charconv>

#include "ir/walk.h"
#include "jit/families/family.h"

namespace tw::jit {
namespace {

/// Rows, columns and depth.
using TileSizes = std::array<int, 3>;

/// From a note on that topic that starts with `lead` and then such as "128x256x64".
std::optional<TileSizes> noted_tile(const std::vector<Note>& notes, std::string_view topic, std::string_view lead) {
  for (const Note& note : notes) {
    if (note.topic != topic || !note.text.starts_with(lead)) continue;
    TileSizes sizes{};
    const char* end = note.text.data() + note.text.size();
    const char* next = note.text.data() + lead.size();
    for (int& size : sizes) {
      next = std::from_chars(next, end, size).ptr;
      if (next != end && *next == 'x') ++next;
    }
    if (std::ranges::min(sizes) > 0) return sizes;
  }
  return std::nullopt;
}

/// The tile of the first product, as the back end left it.
std::optional<TileSizes> product_tile(const driver::CompiledFunction& compiled) {
  std::optional<TileSizes> written;
  for (const Kernel& kernel : compiled.function().kernels) {
    visit(kernel.body, [&](const Stmt& stmt) {
      if (const auto* gemm = as<Gemm>(stmt); gemm != nullptr && !written)
        written = {static_cast<int>(gemm->m()), static_cast<int>(gemm->n()), static_cast<int>(gemm->k())};
    });
  }
  if (!written) return std::nullopt;
  // A GPU's back end notes every product, and the CPU's only a change of its sizes.
  const std::vector<Note>& notes = compiled.best().notes;
  return noted_tile(notes, "gemm", "").value_or(noted_tile(notes, "tiles", "tiles of ").value_or(*written));
}

/// The columns and rows of the largest parallel loop.
std::array<int, 2> points_of_block(const Kernel& kernel) {
  std::array<int, 2> largest{1, 1};
  visit(kernel.body, [&](const Stmt& stmt) {
    const auto* loop = as<Parallel>(stmt);
    if (loop == nullptr || loop->extents.size() != 2) return;
    const auto extent = [&](size_t axis) { return static_cast<int>(as_int(loop->extents[axis]).value_or(1)); };
    if (extent(0) * extent(1) > largest[0] * largest[1]) largest = {extent(1), extent(0)};
  });
  return largest;
}

}  // namespace

void describe_kernel(const driver::CompiledFunction& compiled, tilewright::jit::PerformanceProfile& profile) {
  const driver::Variant& variant = compiled.best();
  const std::vector<Kernel>& kernels = compiled.function().kernels;
  const bool is_gpu = compiled.target().kind != driver::Target::Kind::Cpu;
  const auto has_instruction = [&](std::string_view name) { return variant.source.find(name) != std::string::npos; };
  profile.used_tensor_core = is_gpu && (has_instruction("wgmma.mma_async") || has_instruction("mma.sync"));
  profile.used_tma =
      std::ranges::any_of(variant.plan.kernels, [](const auto& plan) { return !plan.tensor_maps.empty(); });

  Family family = Family::Basic;
  TileSizes sizes{};
  if (const std::optional<TileSizes> tile = product_tile(compiled)) {
    sizes = *tile;
    family = sizes[0] * sizes[1] > kLongestTiledSide * kLongestTiledSide ? Family::Blocked : Family::Tiled;
    if (profile.used_tensor_core) family = Family::TensorCore;
  } else if (!kernels.empty()) {
    // Where there are several kernels, the first reads the input and the others only join its results.
    if (holds<Reduce>(kernels[0].body)) family = Family::WarpLevel;
    const auto [columns, rows] = is_gpu ? std::array{variant.plan.kernels[0].threads, 1} : points_of_block(kernels[0]);
    sizes = {rows, columns, 0};
  }
  profile.kernel_type = kFamilyNames[static_cast<size_t>(family)];
  profile.block_size_y = sizes[0];
  profile.block_size_x = sizes[1];
  profile.tile_size = sizes[2];
}

}  // namespace tw::jit
