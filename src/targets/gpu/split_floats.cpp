#include <fmt/core.h>

#include <array>
#include <limits>
#include <numeric>

#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/partial_sums.h"
#include "targets/gpu/passes.h"
#include "targets/gpu/products.h"
#include "targets/gpu/roles.h"
#include "targets/gpu/units.h"

// A float32 x is `high + low`, where `high` is x rounded to TF32. Then a b is `a.low b.high + a.high b.low + a.high
// b.high`, to about 2^-22 of its size and with no bias.
//
// That fails for infinities, for values that round to them, for products that overflow, and for values so small that
// `low` would be subnormal. All but the last leave a partial sum that is not finite, and the last is made to. Such a
// sum is dropped, and its terms are added by scalar multiply-adds.

namespace tw::gpu {
namespace {

/// How many terms are split at a time, and how many sets of tiles take turns at holding them.
struct Slabs {
  int64_t depth;
  int64_t sets;
};

// Best first. wgmma multiplies one slab while the next is split, and a warp that issues more at once would stall.
constexpr auto kWgmmaSlabs = std::to_array<Slabs>({{8, 3}, {8, 2}, {8, 1}});
constexpr auto kMmaSlabs = std::to_array<Slabs>({{16, 2}, {8, 2}, {8, 1}});

/// The two TF32 tiles whose sum is a slab of an operand. K is their last axis.
struct Halves {
  Buffer high;
  Buffer low;
};

Block store_halves(const Expr& value, const Halves& halves, const std::vector<Expr>& at, const Span& span) {
  constexpr int64_t kLastKeptBit = 1 << 13;
  // The bits of 2^-103, without the sign: the last digit of a smaller number is subnormal.
  constexpr int64_t kSmallest = 24 << 24;
  const Var whole = make_var("whole", DType::F32);
  const Var high = make_var("high", DType::F32);
  const Expr word = reinterpret(DType::U32, whole);
  const Expr rounded = binary(Op::BitAnd, word + kLastKeptBit / 2, (int64_t{1} << 32) - kLastKeptBit);
  // Zero wraps round to the largest word.
  const Expr is_tiny = lt(word * 2 - 1, kSmallest - 1);
  const Expr low = select(is_tiny, real(std::numeric_limits<double>::quiet_NaN()), whole - high);
  const Expr exists = in_bounds(halves.high, at);
  return {make_stmt(Let{whole, value}, span), make_stmt(Let{high, reinterpret(DType::F32, rounded)}, span),
          store(place(halves.high, at, exists), reinterpret(DType::TF32, high), span),
          store(place(halves.low, at, exists), reinterpret(DType::TF32, low), span)};
}

/// Makes the statements for one piece of a product whose operands are in shared memory.
class FloatSplitter {
 public:
  /// Adds to `layouts` those that its fragments need.
  FloatSplitter(int threads, ByBuffer<Layout>& layouts, const Gemm& piece, Slabs slabs, const Span& span)
      : threads_(threads),
        layouts_(layouts),
        gemm_(piece),
        span_(span),
        stretches_(ceil_div(piece.k(), kSplitStretch)),
        stretch_(round_up(ceil_div(piece.k(), stretches_), k_step(DType::TF32))),
        slab_(std::gcd(stretch_, slabs.depth)),
        sets_(std::min(slabs.sets, stretch_ / slab_)),
        partial_(make_tile(piece.c.buffer->name + "_partial", DType::F32, Scope::Fragment, piece.c.extents, span)) {}

  Block run() {
    if (stretches_ == 1) return sum_stretch(integer(0));
    const auto one = [&](const Var& index) { return sum_stretch(index * stretch_); };
    return {repeat("stretch", stretches_, LoopKind::Serial, one, span_)};
  }

 private:
  Block sum_stretch(const Expr& first) {
    Block result{allocate(partial_)};
    std::vector<std::pair<Halves, Halves>> sets;
    for (int64_t set = 0; set < sets_; ++set) {
      const Halves left = make_halves(gemm_.a, Scope::Fragment, gemm_.m(), result);
      sets.emplace_back(left, make_halves(gemm_.b, Scope::Shared, gemm_.n(), result));
    }
    // A slab is read while the one before it is split, which hides the wait for shared memory.
    const int64_t slabs = stretch_ / slab_;
    std::vector<std::pair<Buffer, Buffer>> read;
    for (int64_t slab = 0; slab < slabs; ++slab) {
      while (std::ssize(read) <= std::min(slab + 1, slabs - 1)) {
        const Expr k = first + std::ssize(read) * slab_;
        const Buffer left = read_slab(gemm_.a, !gemm_.transpose_a, gemm_.m(), k, result);
        read.emplace_back(left, read_right_slab(k, result));
      }
      const auto& [left, right] = sets[slab % sets_];
      append(result, {split(read[slab].second, right), split(read[slab].first, left)});
      // The small terms come first, while the sum is small and loses least.
      append(result, {multiply(left.low, right.high, slab == 0), multiply(left.high, right.low, false),
                      multiply(left.high, right.high, false)});
    }
    append(result, repair(first));
    result.push_back(add_partial_sum(partial_, gemm_.c, span_));
    return result;
  }

  Halves make_halves(const Region& operand, Scope scope, int64_t lines, Block& block) const {
    const auto make = [&](const char* suffix) {
      Buffer tile = make_tile(operand.buffer->name + suffix, DType::TF32, scope, {lines, slab_}, span_);
      block.push_back(allocate(tile));
      return tile;
    };
    return {make("_high"), make("_low")};
  }

  /// Past the end of K, factors are zero.
  [[nodiscard]] Expr factor(const Region& operand, const Expr& line, const Expr& k, bool k_is_last) const {
    const Expr value = matrix_element(operand, line, k, !k_is_last);
    return stretches_ * stretch_ == gemm_.k() ? value : select(lt(k, gemm_.k()), value, real(0));
  }

  /// Adds to `block` what reads the slab at `first` into a new fragment. Lines past the operand's last repeat it.
  Buffer read_slab(const Region& operand, bool k_is_last, int64_t lines, const Expr& first, Block& block) const {
    Buffer slab = make_tile(operand.buffer->name + "_slab", DType::F32, Scope::Fragment, {lines, slab_}, span_);
    const int64_t last = operand.extents.end()[k_is_last ? -2 : -1] - 1;
    const auto one = [&](const std::vector<Expr>& at) {
      return Block{store(place(slab, at), factor(operand, minimum(at[0], last), first + at[1], k_is_last), span_)};
    };
    append(block, {allocate(slab), for_each_point({lines, slab_}, one, span_)});
    return slab;
  }

  Buffer read_right_slab(const Expr& first, Block& block) {
    // Each thread writes up to 16 bytes along K. To transpose, neighbouring threads read along N.
    const int64_t vector = gemm_.n() * slab_ > 2 * int64_t{threads_} ? 4 : 2;
    const Coalescing along_k{.axis = 1, .vector = vector, .threads = gemm_.transpose_b ? kWarp : 1};
    Layout layout = blocked({gemm_.n(), slab_}, threads_, along_k);
    // To the assembler, a register that only some threads set is alive throughout the loop.
    layout.shape[0] = layout.reach(0);
    Buffer slab = read_slab(gemm_.b, gemm_.transpose_b, layout.shape[0], first, block);
    layouts_[slab] = layout;
    return slab;
  }

  [[nodiscard]] Stmt split(const Buffer& slab, const Halves& halves) const {
    const auto one = [&](const std::vector<Expr>& at) {
      return store_halves(load(place(slab, at)), halves, at, span_);
    };
    return for_each_point(tile_shape(slab), one, span_);
  }

  [[nodiscard]] Stmt multiply(const Buffer& left, const Buffer& right, bool clear) const {
    return make_stmt(
        Gemm{Region::whole(left), Region::whole(right), Region::whole(partial_), false, true, boolean(clear)}, span_);
  }

  /// Replaces the partial sums that are not finite. The sum of a row tells cheaply that it has none.
  [[nodiscard]] Block repair(const Expr& first) const {
    const Buffer rows = make_tile(partial_->name + "_rows", DType::F32, Scope::Fragment, {gemm_.m()}, span_);
    // A program may leave operands unwritten where it does not use the results.
    const auto is_lost = [](const Expr& sum) { return negation(make(Op::Freeze, {make(Op::IsFinite, {load(sum)})})); };
    const auto redo = [&](const std::vector<Expr>& at) {
      const Expr total = place(gemm_.c.buffer, indices_of(gemm_.c.at(at)));
      const Expr counter = element(make_tile("term", DType::I32, Scope::Local, {1}, span_), 0);
      const Expr k = first + load(counter);
      const Expr sum = make(Op::Fma, {factor(gemm_.a, at[0], k, !gemm_.transpose_a),
                                      factor(gemm_.b, at[1], k, gemm_.transpose_b), load(total)});
      const Expr is_settled = make(Op::Freeze, {make(Op::IsNan, {load(total)})});
      const While terms{both(lt(load(counter), stretch_), negation(is_settled)),
                        {store(total, sum, span_), store(counter, load(counter) + 1, span_)}};
      const Block body{allocate(counter->buffer), store(counter, integer(0), span_), make_stmt(terms, span_),
                       store(place(partial_, at), real(0), span_)};
      return Block{when(is_lost(element(rows, at[0])), {when(is_lost(place(partial_, at)), body, span_)}, span_)};
    };
    return {allocate(rows), make_stmt(Reduce{Region::whole(partial_), Region::whole(rows), 1}, span_),
            for_each_point(gemm_.c.extents, redo, span_)};
  }

  int threads_;
  ByBuffer<Layout>& layouts_;
  const Gemm& gemm_;
  Span span_;
  int64_t stretches_;
  /// The terms of one partial sum.
  int64_t stretch_;
  int64_t slab_;
  int64_t sets_;
  Buffer partial_;
};

std::optional<Summation> roomiest_split(Lowering& lowering, const Stmt& product, const Facts& facts) {
  const Span& span = product->span;
  Gemm gemm = *as<Gemm>(product);
  // Any thread may have to read any factor again.
  Block staging;
  for (Region* operand : {&gemm.a, &gemm.b}) {
    if (operand->buffer->scope != Scope::Shared) restage(*operand, Scope::Shared, staging, span);
  }
  const Unit unit = UnitChooser(lowering).choose(gemm, facts, threads_at(lowering, facts)).plan.unit;
  for (const Shape& piece : piece_shapes(lowering, gemm, facts)) {
    for (const Slabs& slabs : unit == Unit::Wgmma ? kWgmmaSlabs : kMmaSlabs) {
      ByBuffer<Layout> layouts;
      const auto summer = [&](const Gemm& part) {
        return FloatSplitter(threads_at(lowering, facts), layouts, part, slabs, span).run();
      };
      Summation summation = sum_in_pieces(gemm, piece, summer, span);
      summation.body.insert(summation.body.begin(), staging.begin(), staging.end());
      if (!has_room(lowering, product, summation.body)) continue;
      lowering.plan.fragments.merge(layouts);
      return summation;
    }
  }
  return std::nullopt;
}

}  // namespace

void split_floats(Lowering& lowering) {
  const auto is_wanted = [&](const Stmt& stmt) { return awaits_splitting(lowering, *as<Gemm>(stmt)); };
  for (const auto& [product, facts] : find_products(lowering, is_wanted)) {
    const std::optional<Summation> summation = roomiest_split(lowering, product, facts);
    if (!summation) continue;
    adopt(lowering, product, facts, *summation);
    const Gemm& gemm = *as<Gemm>(product);
    lowering.context.note(product->span, "gemm",
                          fmt::format("{}x{}x{} of float32 is split into three TF32 products, in pieces of {}x{}",
                                      gemm.m(), gemm.n(), gemm.k(), summation->piece[0], summation->piece[1]));
  }
  lowering.plan.may_split_floats = false;
}

}  // namespace tw::gpu
