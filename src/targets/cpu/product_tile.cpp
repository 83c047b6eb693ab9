#include "targets/cpu/product_tile.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "runtime/thread_pool.h"
#include "support/arithmetic.h"
#include "targets/cpu/product.h"

namespace tw::cpu {
namespace {

// Costs are in multiply-adds of one word in one lane.
constexpr double kPackingB = 10;
constexpr double kPackingA = 6;
constexpr double kStartingBlock = 1e4;
/// Threads never run quite evenly, which costs this share of a block.
constexpr double kImbalance = 0.05;

/// Up to this many rows the product waits for B to come from memory.
constexpr int64_t kFewRows = 32;
/// Memory is fast in runs of a page.
constexpr int64_t kPageBytes = 4096;
/// Along the sum. A strip of A must fit the nearest cache, and each step loads and stores the sums.
constexpr int64_t kDepthBytes = 1024;

/// Ever smaller sizes that cover `length` evenly.
std::vector<int64_t> candidates(int64_t fixed, int64_t length, int64_t most, int64_t step) {
  if (fixed != 0) return {fixed};
  std::vector<int64_t> sizes;
  const int64_t fewest = ceil_div(length, std::max(most, step));
  for (int64_t parts = fewest; parts <= fewest + 4 * int64_t{runtime::thread_count()}; ++parts) {
    const int64_t size = round_up(ceil_div(length, parts), step);
    if (sizes.empty() || size < sizes.back()) sizes.push_back(size);
  }
  return sizes;
}

/// The largest divisor of `length` up to `most`. If that is far less, about equal pieces overhang.
int64_t exact_piece(int64_t length, int64_t most, int64_t step) {
  for (int64_t size = std::min(length, most); 2 * size > std::min(length, most); --size) {
    if (length % size == 0) return size;
  }
  return even_piece(length, most, step);
}

/// Against a single panel both operands are read in place, if no tile overhangs them.
ProductTile tile_for_panel(const ProductProblem& problem, int64_t size) {
  constexpr int64_t kMostRows = 256;
  constexpr int64_t kFewestRows = 12;
  const auto [m, n, k] = problem.size;
  const int64_t threads = runtime::thread_count();
  // The fewest parts that leave the threads idle for at most an eighth of the time.
  int64_t parts = ceil_div(m, kMostRows);
  // Threads that have rows of their own pass no results to each other, but each reads all the panels.
  constexpr int64_t kOwnRows = 64;
  if (m >= kOwnRows * threads) parts = round_up(parts, threads);
  while (m / (parts + 1) >= kFewestRows && 7 * round_up(parts * problem.batches, threads) > 8 * parts * problem.batches)
    ++parts;
  const int64_t rows = m % parts == 0 ? m / parts : round_up(ceil_div(m, parts), 2);
  return {problem.fixed.rows != 0 ? problem.fixed.rows : rows, n,
          problem.fixed.depth != 0 ? problem.fixed.depth : exact_piece(k, 2 * kDepthBytes / size, 4)};
}

}  // namespace

int64_t cache_bytes() {
  constexpr int64_t kUsual = 512 << 10;
  // Some systems do not know it, and others report one that several cores share.
  static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return reported > 0 ? std::clamp<int64_t>(reported, kUsual / 4, 4 * kUsual) : kUsual;
}

ProductTile choose_product_tile(const ProductProblem& problem, const llvm::Machine& machine) {
  const DType result = is_float(problem.operand) ? problem.operand : DType::I32;
  const Multiplier multiplier(machine, problem.operand, result);
  const int64_t size = bytes(multiplier.element());
  const int64_t m = std::max<int64_t>(problem.size.rows, 1);
  const int64_t n = std::max<int64_t>(problem.size.columns, 1);
  const int64_t k = std::max<int64_t>(problem.size.depth, 1);

  const bool is_panel = !problem.transpose_b && problem.operand == multiplier.sum && n % multiplier.lanes == 0 &&
                        n <= kMostPanelVectors * multiplier.lanes;
  if (is_panel && problem.size.rows > 1 && problem.size.depth > 0 &&
      (problem.fixed.columns == 0 || problem.fixed.columns == n))
    return tile_for_panel(problem, size);

  // With few rows the next tile of B is prefetched, so it is small, and long where it is contiguous.
  const bool streams_b = m <= kFewRows;
  const int64_t b_bytes = cache_bytes() / (streams_b ? 8 : 2);
  // A single step needs no tile of sums, which is worth some depth.
  int64_t deepest = (k * size <= 2 * kDepthBytes ? 2 : 1) * kDepthBytes / size;
  if (streams_b) deepest = (problem.transpose_b ? kPageBytes : b_bytes * size / kPageBytes) / size;
  if (problem.transpose_b && std::min(m, n) <= kMostInnerProductRows) deepest = 4 * kPageBytes / size;
  // A lone row reads B in place and only once, which is quickest from a few long rows at a time.
  const bool reads_in_place = m == 1 && !problem.transpose_b && problem.operand == multiplier.sum;
  if (reads_in_place) deepest = 4;
  // Whole vectors along the sum spare a transpose its margins, unless they would lengthen the sum.
  const int64_t vector = int64_t{multiplier.lanes} * multiplier.group();
  const int64_t depth_step = problem.transpose_b && k % vector == 0 ? vector : 4;
  const int64_t depth = problem.fixed.depth != 0 ? problem.fixed.depth : even_piece(k, deepest, depth_step);

  // Sums that each step comes back to may lie in the last cache. Those of a single step had better stay near.
  const int64_t most_sums = (depth < k ? 4 * cache_bytes() : cache_bytes() / 2) / bytes(multiplier.sum);
  const int64_t widest = std::min(b_bytes / (depth * size), (reads_in_place ? 4 : 1) * kPageBytes / size);
  const int64_t column_step = n < multiplier.lanes ? 2 : multiplier.lanes;
  const double words = static_cast<double>(round_up(k, depth)) / multiplier.group();
  const double imbalance = runtime::thread_count() > 1 && !reads_in_place ? kImbalance : 0;
  ProductTile best;
  double least = std::numeric_limits<double>::infinity();
  for (const int64_t columns : candidates(problem.fixed.columns, n, widest, column_step)) {
    for (const int64_t rows : candidates(problem.fixed.rows, m, most_sums / columns, 2)) {
      const auto height = static_cast<double>(rows);
      const auto width = static_cast<double>(columns);
      const double block = words * (height * width + kPackingB * width + kPackingA * height) + kStartingBlock;
      const int64_t waves =
          ceil_div(ceil_div(m, rows) * ceil_div(n, columns) * problem.batches, runtime::thread_count());
      const double time = (static_cast<double>(waves) + imbalance) * block;
      if (time < least) {
        least = time;
        best = {rows, columns, depth};
      }
    }
  }
  return best;
}

}  // namespace tw::cpu
