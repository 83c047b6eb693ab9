#include "te/automatic/contraction_tiles.h"

#include <algorithm>
#include <map>

#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/gpu/patches.h"
#include "targets/gpu/product_time.h"
#include "te/automatic/contraction_patches.h"
#include "te/automatic/tuned_sizes.h"

namespace tw::te {
namespace {

/// What is assumed of a size that comes with the call.
constexpr int64_t kUsualSize = 4096;

int64_t size_of(const Expr& extent) { return as_int(extent).value_or(kUsualSize); }

/// `cpu::refit_tiles` picks the sides. It cannot change a depth that stands under taps, so that is chosen here.
ProductTiling cpu_tiling(const Contraction& form) {
  constexpr int64_t kSide = 128;
  constexpr int64_t kDepthBytes = 1024;
  constexpr int64_t kWholeVectors = 16;
  const int64_t width = size_of(form.sides[1].extent);
  return {
      {even_piece(size_of(form.sides[0].extent), kSide), even_piece(width, kSide, width > kSide ? kWholeVectors : 1)},
      even_piece(size_of(form.depth.extent), kDepthBytes / bytes(form.operand()))};
}

/// Up to `most_bytes`, and less where that would add a quarter in zeros.
int64_t gpu_depth(const Contraction& form, int64_t most_bytes) {
  constexpr int64_t kInstructionBytes = 32;
  const int64_t length = size_of(form.depth.extent);
  const int64_t least = kInstructionBytes / bytes(form.operand());
  int64_t depth = most_bytes / bytes(form.operand());
  while (round_up(length, depth) > round_up(length, least) && 4 * round_up(length, depth) >= 5 * length) depth /= 2;
  return depth;
}

int64_t channel_depth(const Contraction& form) {
  const int64_t length = size_of(form.depth.extent);
  int64_t depth = gpu::depth_for_run(form.operand(), length);
  while (length % depth != 0 && !ends_with_its_tensor(form, form.patches->side, form.depth)) depth /= 2;
  return depth;
}

double cycles_of(const Contraction& form, const ProductTiling& tiling, int64_t steps, int multiprocessors) {
  const auto [rows, columns] = tiling.sides;
  const int64_t height = size_of(form.sides[0].extent);
  const int64_t width = size_of(form.sides[1].extent);
  const int64_t batch = as_int(count_of(form.batch)).value_or(1);
  const int64_t run = bytes(form.operand(), tiling.depth);
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double tiles = real(ceil_div(height, rows) * ceil_div(width, columns)) * real(batch * tiling.splits);
  gpu::ProductWork work{
      .tiles = static_cast<int64_t>(std::min(tiles, real(kMaxDimension))),
      .steps = steps / tiling.splits,
      .product_bytes = gpu::product_bytes(form.operand(), rows, columns, run),
      .shared_bytes = real((2 * rows + columns + rows / 64 * columns) * run),
      .requests = gpu::cache_requests(real(std::min(rows, height) + std::min(columns, width)), run, gpu::kLineBytes),
      .distinct_bytes = real(height + width) * real(batch) * real(bytes(form.operand(), size_of(form.depth.extent))),
      .results = gpu::result_words(form.operand(), rows * columns),
      .result_columns = columns};
  const double parts = real(gpu::result_words(form.operand(), height * width)) * real(batch * tiling.splits);
  return gpu::estimated_cycles(work, multiprocessors) + (tiling.splits > 1 ? gpu::joining_cycles(parts) : 0);
}

/// `choices` are by their estimated time.
ProductTiling candidate_tiling(const std::multimap<double, ProductTiling>& choices, const Hardware& hardware) {
  auto chosen = std::next(choices.begin(), std::min<ptrdiff_t>(hardware.candidate, std::ssize(choices) - 1));
  if (hardware.tuned == nullptr) return chosen->second;
  const auto text_of = [](const std::pair<const double, ProductTiling>& choice) {
    return fmt::format("{}x{}/{}", choice.second.sides[0], choice.second.sides[1], choice.second.splits);
  };
  hardware.tuned->settle("product", text_of(*chosen), [&](const std::string& wanted) {
    const auto found = std::ranges::find(choices, wanted, text_of);
    if (found != choices.end()) chosen = found;
    return found != choices.end();
  });
  return chosen->second;
}

ProductTiling hopper_tiling(const Contraction& form, const Hardware& hardware) {
  const int multiprocessors = hardware.gpu->multiprocessors;
  const int64_t depth =
      form.patches && form.patches->in_place ? channel_depth(form) : gpu_depth(form, gpu::step_bytes(form.operand()));
  const Expr step_count = count_of(form.taps) * ceil_div(form.depth.extent, depth);
  const std::optional<int64_t> height = as_int(form.sides[0].extent);
  const std::optional<int64_t> width = as_int(form.sides[1].extent);
  const std::optional<int64_t> batch = as_int(count_of(form.batch));
  const int64_t steps = size_of(step_count);
  // Sums of float32 and float64 take twice the registers, and a length that comes with the call may be short.
  const int64_t longest = bytes(form.operand()) >= 4 || !height || !width ? 128 : 256;
  // A single step has nothing to load ahead, so only other blocks on the same multiprocessor can hide its loads.
  const int64_t most_results = steps == 1 ? 64 * 128 : 128 * longest;

  // Blocks that share a sum over flat patches need all of those in scratch, and not just the images.
  constexpr int64_t kMostGatheredTerms = 1 << 20;
  const bool may_split = height && width && batch && as_int(step_count) &&
                         (!form.has_flat_patches() ||
                          size_of(form.sides[form.patches->side].extent) * steps * depth <= kMostGatheredTerms);

  std::multimap<double, ProductTiling> choices;
  for (int64_t rows = 64; rows <= longest; rows += 64) {
    for (int64_t columns = 32; columns <= longest && rows * columns <= most_results; columns *= 2) {
      const int64_t most_splits =
          may_split ? multiprocessors / (ceil_div(*height, rows) * ceil_div(*width, columns)) / *batch : 1;
      for (int64_t splits = 1; splits <= std::clamp<int64_t>(most_splits, 1, 16); ++splits) {
        const ProductTiling tiling{{rows, columns}, depth, splits};
        if (steps % splits == 0) choices.emplace(cycles_of(form, tiling, steps, multiprocessors), tiling);
      }
    }
  }
  return candidate_tiling(choices, hardware);
}

/// A row for each thread of two warpgroups, and as many terms as registers can have in flight.
ProductTiling thread_rows_tiling(const Contraction& form) {
  constexpr int64_t kMostTerms = 48;
  constexpr int64_t kInstructionColumns = 8;
  constexpr int64_t kInstructionTerms = 16;
  return {{2 * gpu::kWarpGroup, round_up(size_of(form.sides[1].extent), kInstructionColumns)},
          even_piece(size_of(form.depth.extent), kMostTerms, kInstructionTerms)};
}

/// Whether tensor cores take the operands as they are.
bool has_narrow_products(const Contraction& form, const Hardware& hardware) {
  return bytes(form.operand()) < 4 && hardware.gpu->has_mma() && hardware.overrides.has_tensor_cores;
}

ProductTiling own_tiling(const Contraction& form, const Hardware& hardware) {
  if (!hardware.gpu) return cpu_tiling(form);
  if (form.has_thread_rows) return thread_rows_tiling(form);
  if (hardware.has_wgmma()) return hopper_tiling(form, hardware);
  const int64_t longest = has_narrow_products(form, hardware) ? 128 : 64;
  ProductTiling tiling{{longest, longest}, gpu_depth(form, gpu::kLineBytes / 2)};
  for (size_t side = 0; side < 2; ++side) {
    while (tiling.sides[side] > 16 && tiling.sides[side] / 2 >= size_of(form.sides[side].extent))
      tiling.sides[side] /= 2;
  }
  return tiling;
}

}  // namespace

ProductTiling choose_tiling(const Contraction& form, const Hardware& hardware) {
  const ScheduleOverrides& overrides = hardware.overrides;
  const ProductTiling own = own_tiling(form, hardware);
  if (!overrides.sizes_tiles()) return own;
  ProductTiling tiling{own.sides, overrides.depth.value_or(own.depth),
                       overrides.depth || overrides.block ? 1 : own.splits};
  auto& [rows, columns] = tiling.sides;
  if (overrides.block) rows = columns = *overrides.block;

  // Sizes that registers or shared memory cannot hold are halved.
  int64_t most_results = 256 * 256;
  if (hardware.gpu) most_results = has_narrow_products(form, hardware) ? 256 * 128 : 128 * 128;
  most_results = std::min(most_results, overrides.most_results.value_or(most_results));
  while (rows * columns > most_results) (rows > columns ? rows : columns) /= 2;
  // float32 needs as much again for the parts that it is split into.
  while (hardware.gpu && overrides.depth &&
         3 * bytes(form.operand(), (rows + columns) * tiling.depth) > hardware.gpu->shared_bytes)
    tiling.depth /= 2;
  return tiling;
}

}  // namespace tw::te
