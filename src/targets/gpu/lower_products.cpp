#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/crew.h"
#include "targets/gpu/units.h"
#include "transform/spell_out.h"

namespace tw::gpu {
namespace {

/// A or B, addressed by its M or N coordinate and its K coordinate.
struct Factor {
  const Region& region;
  bool k_is_last;

  [[nodiscard]] bool in_registers() const { return region.buffer->scope == Scope::Fragment; }
  [[nodiscard]] std::vector<Expr> offsets(const Expr& mn, const Expr& k) const {
    std::vector<Expr> result(region.extents.size() - 2, integer(0));
    result.insert(result.end(), {k_is_last ? mn : k, k_is_last ? k : mn});
    return result;
  }
  [[nodiscard]] Expr at(const Expr& mn, const Expr& k, const Expr& mask = {}) const {
    return place(region.buffer, indices_of(region.at(offsets(mn, k))), mask);
  }
};

Expr register_at(const Crew& crew, const Buffer& fragment, const std::vector<Expr>& at) {
  return element(crew.registers_of(fragment), register_of(crew.layout_of(fragment), at));
}

class ProductLowering {
 public:
  ProductLowering(const Crew& crew, const Stmt& stmt)
      : crew_(crew),
        gemm_(*as<Gemm>(stmt)),
        span_(stmt->span),
        warps_(crew.lowering.plan.products.at(gemm_.c.buffer).warps),
        a_{gemm_.a, !gemm_.transpose_a},
        b_{gemm_.b, gemm_.transpose_b},
        step_(k_step(gemm_.a.buffer->dtype)),
        strips_(ceil_div(gemm_.m(), 16 * warps_.rows)),
        columns_(8 * ceil_div(gemm_.n(), 8 * warps_.columns)) {}

  [[nodiscard]] Block with_wgmma() const {
    const int64_t width = crew_.lowering.plan.products.at(gemm_.c.buffer).wgmma_columns;
    const Expr group = crew_.thread / kWarpGroup;
    const int64_t row_groups = warps_.rows / 4;
    const Var keep = make_var("accumulate", DType::Bool);
    const Stmt batch =
        over_tiles(gemm_.k() / step_, columns_ / width, [&](const Expr& k, const Expr& strip, const Expr& part) {
          const Expr row = strip * (16 * warps_.rows);
          const MatrixOperand a = a_.in_registers()
                                      ? MatrixOperand{register_at(crew_, a_.region.buffer, a_.offsets(row, k * step_))}
                                      : descriptor(a_, row + group % row_groups * 64, k * step_);
          const MatrixOperand b = descriptor(b_, group / row_groups * columns_ + part * width, k * step_);
          return make_stmt(Wgmma{register_at(crew_, gemm_.c.buffer, {row, part * width}), static_cast<int>(width), a, b,
                                 either(lt(0, k), keep)},
                           span_);
        });
    Block result{make_stmt(Let{keep, negation(gemm_.clear)}, span_), pin(gemm_.c.buffer)};
    if (a_.in_registers()) result.push_back(pin(gemm_.a.buffer));
    append(result, {instruction(Opcode::WgmmaFence, {}, span_), batch, instruction(Opcode::WgmmaCommit, {}, span_)});
    if (gemm_.asynchronous) return result;
    append(result, {instruction(Opcode::WgmmaWait, {integer(0)}, span_), pin(gemm_.c.buffer)});
    if (a_.in_registers()) result.push_back(pin(gemm_.a.buffer));
    return result;
  }

  [[nodiscard]] Block with_mma(Facts facts) const {
    const Buffer& sum = crew_.registers_of(gemm_.c.buffer);
    const Stmt zero = repeat(
        "r", tile_shape(sum)[0], LoopKind::Unrolled,
        [&](const Var& reg) { return Block{store(element(sum, reg), constant({sum->dtype, 0}), span_)}; }, span_);
    const int64_t steps = ceil_div(gemm_.k(), gemm_.metadata ? 2 * step_ : step_);
    const auto one_step = [&](const Var& k) {
      facts.bind_range(k, integer(0), integer(steps));
      Block body;
      const auto a = fetch(a_, gemm_.m(), k * step_, body, facts);
      if (gemm_.metadata) {
        add_sparse_step(a, k * (2 * step_), body, facts);
        return body;
      }
      const auto b = fetch(b_, gemm_.n(), k * step_, body, facts);
      body.push_back(over_tiles(1, columns_ / 8, [&](const Expr& /*k*/, const Expr& strip, const Expr& block) {
        const Expr row = strip * (16 * warps_.rows);
        return instruction(Opcode::Mma, {register_at(crew_, gemm_.c.buffer, {row, block * 8}), a(row), b(block * 8)},
                           span_);
      }));
      return body;
    };
    return {when(gemm_.clear, {zero}, span_), repeat("k", steps, LoopKind::Unrolled, one_step, span_)};
  }

 private:
  using TileBody = std::function<Stmt(const Expr& k, const Expr& strip, const Expr& part)>;

  [[nodiscard]] Stmt over_tiles(int64_t steps, int64_t parts, const TileBody& body) const {
    const auto unrolled = [&](const std::string& name, int64_t count, const std::function<Stmt(const Var&)>& inner) {
      return repeat(name, count, LoopKind::Unrolled, [&](const Var& index) { return Block{inner(index)}; }, span_);
    };
    return unrolled("k", steps, [&](const Var& k) {
      return unrolled("m", strips_, [&](const Var& strip) {
        return unrolled("n", parts, [&](const Var& part) { return body(k, strip, part); });
      });
    });
  }

  void add_sparse_step(const std::function<Expr(const Expr&)>& a, const Expr& k, Block& body,
                       const Facts& facts) const {
    const auto low = fetch(b_, gemm_.n(), k, body, facts);
    const auto high = fetch(b_, gemm_.n(), k + step_, body, facts);
    const auto one_strip = [&](const Var& strip) {
      const Expr row = strip * (16 * warps_.rows);
      const Var metadata = make_var("metadata", DType::U32);
      const auto one_block = [&](const Var& block) {
        const Expr sum = register_at(crew_, gemm_.c.buffer, {row, block * 8});
        return Block{instruction(Opcode::MmaSparse, {sum, a(row), low(block * 8), high(block * 8), metadata}, span_)};
      };
      return Block{make_stmt(Let{metadata, lane_metadata(row, k)}, span_),
                   repeat("n", columns_ / 8, LoopKind::Unrolled, one_block, span_)};
    };
    body.push_back(repeat("m", strips_, LoopKind::Unrolled, one_strip, span_));
  }

  /// Four lanes share two rows. For 16 bits, two of them give four groups of each row; for 8 bits, each gives eight
  /// groups of one.
  [[nodiscard]] Expr lane_metadata(const Expr& strip_row, const Expr& k) const {
    const Expr row = strip_row + element_at(crew_.layout_of(gemm_.c.buffer), crew_.thread, integer(0))[0];
    const auto read = [&](const Expr& at, const Expr& half, int64_t groups) {
      const bool is_padded = strips_ * 16 * warps_.rows != gemm_.m();
      return metadata_bits(gemm_, at, k + half * step_, groups, is_padded ? lt(at, gemm_.m()) : Expr());
    };
    const Expr& lane = crew_.thread;
    if (bits(gemm_.a.buffer->dtype) == 8) return read(row + lane % 2 * 8, lane / 2 % 2, 8);
    return binary(Op::BitOr, read(row, lane % 2, 4), binary(Op::Shl, read(row + 8, lane % 2, 4), 16));
  }

  [[nodiscard]] Stmt pin(const Buffer& fragment) const {
    return instruction(Opcode::PinRegisters, {element(crew_.registers_of(fragment), 0)}, span_);
  }

  /// Groups of 8 rows lie 8 swizzle widths apart, and panels a whole column of rows apart.
  [[nodiscard]] MatrixOperand descriptor(const Factor& factor, const Expr& mn, const Expr& k) const {
    const Buffer& tile = factor.region.buffer;
    const int swizzle = crew_.lowering.plan.swizzle_of(tile);
    const int64_t rows = tile_shape(tile)[tile->shape.size() - 2];
    return {factor.at(mn, k), factor.k_is_last ? 16 : rows * swizzle, 8 * int64_t{swizzle}, swizzle, !factor.k_is_last};
  }

  /// Gives the operand's registers for the step at `k`, by M or N coordinate, and adds to `body` what loads them.
  std::function<Expr(const Expr&)> fetch(const Factor& factor, int64_t extent, const Expr& k, Block& body,
                                         const Facts& facts) const {
    if (factor.in_registers()) {
      return [=, this](const Expr& mn) { return register_at(crew_, factor.region.buffer, factor.offsets(mn, k)); };
    }
    // The slice is padded with zeros to whole instructions.
    const bool is_left = &factor == &a_;
    const Shape shape{is_left ? strips_ * 16 * warps_.rows : columns_ * warps_.columns, step_};
    const DType dtype = factor.region.buffer->dtype;
    const Layout layout = (is_left ? left_operand_layout : right_operand_layout)(shape, 1, 32 / bits(dtype), warps_);
    const Buffer slice = crew_.make_fragment(factor.region.buffer->name + "_slice", dtype, layout);
    const auto read = [&](const std::vector<Expr>& at) {
      const Expr exists = both(shape[0] == extent ? boolean(true) : lt(at[0], extent),
                               gemm_.k() % step_ == 0 ? boolean(true) : lt(k + at[1], gemm_.k()));
      return Block{store(place(slice, at), load(factor.at(at[0], k + at[1], exists)), span_)};
    };
    body.push_back(allocate(crew_.registers_of(slice)));
    append(body, lower_iterations(crew_, for_each_point(shape, read, span_), layout, integer(0),
                                  count(layout.registers), facts));
    return [=, this](const Expr& mn) { return register_at(crew_, slice, {mn, integer(0)}); };
  }

  const Crew& crew_;
  const Gemm& gemm_;
  Span span_;
  WarpGrid warps_;
  Factor a_;
  Factor b_;
  int64_t step_;
  /// What one warp owns: strips of 16 rows, and columns.
  int64_t strips_;
  int64_t columns_;
};

}  // namespace

Block lower_product(const Crew& crew, const Stmt& stmt, const Facts& facts) {
  const ProductLowering product(crew, stmt);
  return {
      share(crew.lowering.plan.is_wgmma(*as<Gemm>(stmt)) ? product.with_wgmma() : product.with_mma(facts), stmt->span)};
}

}  // namespace tw::gpu
