#include "targets/gpu/group_moves.h"

#include <algorithm>
#include <cstdlib>

#include "analysis/linear.h"
#include "ir/scalar.h"
#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/residue.h"
#include "targets/gpu/shifted_load.h"
#include "transform/flatten.h"

namespace tw::gpu {
namespace {

/// If each aligned run of `width` values of `var`, which is below `extent`, is one run of memory under one mask, the
/// place at which any of them starts; else null. `facts` learn about the run.
Expr run_start(const Expr& place, const Var& var, int64_t extent, int64_t width, Facts& facts) {
  const Buffer& buffer = place->buffer;
  if (buffer->strides.empty() || !is_int(buffer->strides.back(), 1) ||
      !uses(place->args[buffer->shape.size() - 1], var))
    return {};
  const Var run = make_var("run");
  const Var step = make_var("step");
  facts.bind_range(run, integer(0), integer(ceil_div(extent, width)));
  facts.bind_range(step, integer(0), integer(width));
  const Expr spread = facts.simplify(substitute(place, {{var, run * width + step}}));
  std::vector<Expr> indices = indices_of(spread);
  const std::optional<Affine> last = affine_in(indices.back(), step);
  if (!last || last->coefficient != 1) return {};
  indices.back() = last->base;
  const Expr start = tw::place(buffer, indices, mask_of(spread));
  return uses(start, step) ? Expr() : start;
}

/// Whether each such run is also aligned in memory.
bool is_contiguous(const Expr& place, const Var& var, int64_t extent, int64_t width, Facts facts) {
  const Expr start = run_start(place, var, extent, width, facts);
  if (!start) return false;
  const std::vector<Expr> indices = indices_of(start);
  if (facts.divides(width, indices.back()) && facts.divides(width, flat_offset(place->buffer, indices, facts)))
    return true;
  // A tensor has no swizzle, so a column may make up for the start of its row.
  return place->buffer->scope == Scope::Global && is_int(misalignment(start, width, facts), 0);
}

const Expr& place_of(const Expr& access) { return access->op == Op::Load ? access->args[0] : access; }

/// `body` gets the first lane of each run of `width`.
Block for_each_run(const Group& group, int64_t width, const Span& span, const std::function<Stmt(const Expr&)>& body) {
  return {repeat(
      "v", group.lanes / width, LoopKind::Unrolled, [&](const Var& run) { return Block{body(run * width)}; }, span)};
}

/// The step of 1 or -1 by which an integer follows `lane`, if it cannot wrap as it does so; else 0.
int64_t direction(const Expr& value, const Var& lane, const Facts& facts) {
  const std::optional<Affine> line = is_signed_integer(value->dtype) ? affine_in(value, lane) : std::nullopt;
  const bool is_steady =
      line && std::abs(line->coefficient) == 1 && facts.range(value).high < highest(value->dtype).as_int();
  return is_steady ? line->coefficient : 0;
}

/// 1 if `term` is a bound that later lanes come nearer to breaking, -1 if earlier ones do, else 0.
int64_t approach(const Expr& term, const Var& lane, const Facts& facts) {
  if (term->op != Op::Lt && term->op != Op::Le) return 0;
  if (!uses(term->args[0], lane)) return -direction(term->args[1], lane, facts);
  return uses(term->args[1], lane) ? 0 : direction(term->args[0], lane, facts);
}

/// What `condition` does in the `width` lanes from `first` on.
struct Coverage {
  Expr throughout = boolean(true);
  /// False only if it holds in none.
  Expr somewhere = boolean(true);
};

Coverage coverage_of(const Expr& condition, const Var& lane, const Expr& first, int64_t width, const Facts& facts) {
  Coverage result;
  for (const Expr& term : conjuncts(facts.simplify(condition))) {
    const auto in_lane = [&](int64_t i) { return substitute(term, {{lane, first + i}}); };
    // A bound on an index needs checking only in the lanes at the ends.
    const int64_t rise = approach(term, lane, facts);
    if (rise != 0 || !uses(term, lane)) {
      result.throughout = both(result.throughout, in_lane(rise > 0 ? width - 1 : 0));
      result.somewhere = both(result.somewhere, in_lane(rise > 0 ? 0 : width - 1));
    } else {
      for (int64_t i = 0; i < width; ++i) result.throughout = both(result.throughout, in_lane(i));
    }
  }
  return result;
}

/// In bits.
int64_t widest_access(const Lowering& lowering, const Buffer& buffer) {
  const std::optional<int64_t> bytes = lowering.context.options.plan.vector_bytes;
  return bytes && buffer->scope == Scope::Global ? 8 * *bytes : kVectorBits;
}

/// Whether whole vectors of `place` can be cut out of aligned ones. That also reads their neighbours, which therefore
/// nothing may write.
bool can_shift(const Lowering& lowering, const Expr& place, const Group& group, Facts facts) {
  const int64_t width = kVectorBits / bits(place->buffer->dtype);
  if (width > 16 || widest_access(lowering, place->buffer) < kVectorBits || group.lanes % width != 0 ||
      !starts_aligned(lowering.function, place->buffer) || place->buffer->dtype == DType::Bool ||
      !run_start(place, group.lane, group.lanes, width, facts)) {
    return false;
  }
  const Effects effects = effects_of(lowering.kernel.body);
  return !effects.follows_pointers && !may_alias(lowering.function, root(place->buffer), effects.writes);
}

}  // namespace

bool starts_aligned(const Function& function, const Buffer& buffer) {
  const Buffer& owner = root(buffer);
  if (owner->scope != Scope::Global || std::count(function.scratch.begin(), function.scratch.end(), owner) != 0)
    return true;
  return function.assumptions.aligned &&
         std::count(function.parameters.begin(), function.parameters.end(), Parameter(owner)) != 0;
}

int64_t vector_width(const Lowering& lowering, const Expr& place, const Group& group, const Facts& facts) {
  if (!starts_aligned(lowering.function, place->buffer)) return 1;
  const int64_t element_bits = bits(place->buffer->dtype);
  for (int64_t width = kVectorBits / element_bits; width > 1 && width * element_bits >= 16; width /= 2) {
    if (width * element_bits > widest_access(lowering, place->buffer)) continue;
    if (group.lanes % width == 0 && is_contiguous(place, group.lane, group.lanes, width, facts)) return width;
  }
  return 1;
}

std::optional<Block> vector_move(const Lowering& lowering, const Expr& access, const Buffer& registers,
                                 const Group& group, const Facts& facts, const Span& span) {
  const Expr& memory = place_of(access);
  const bool loads = access->op == Op::Load;
  if (loads && uses(access->args[1], group.lane)) return std::nullopt;
  const auto move = [&](const Expr& place, const Expr& first, int64_t lanes) {
    const Expr there = lanes_from(substitute(place, {{group.lane, first}}), lanes);
    const Expr here = lanes_from(element(registers, first), lanes);
    return loads ? store(here, load(there, access->args[1]), span)
                 : store(there, cast(memory->buffer->dtype, load(here)), span);
  };
  const int64_t even = vector_width(lowering, memory, group, facts);
  const int64_t widest = kVectorBits / bits(memory->buffer->dtype);
  if (memory->buffer->scope == Scope::Global && !mask_of(memory)->reads_memory && 4 * even <= widest) {
    // A ragged edge, such as the end of a vector of odd length, needs narrow accesses only in the run that it cuts.
    const Expr unmasked = place(memory->buffer, indices_of(memory));
    const auto wide_or_narrow = [&](const Expr& first, int64_t width, const Expr& fits, const Block& wide) {
      const Coverage mask = coverage_of(mask_of(memory), group.lane, first, width, facts);
      const Stmt narrow = repeat(
          "w", width / even, LoopKind::Unrolled,
          [&](const Var& part) { return Block{move(memory, first + part * even, even)}; }, span);
      Block none;
      if (loads) {
        const Expr fallback = broadcast(access->args[1], static_cast<int>(width));
        none.push_back(store(lanes_from(element(registers, first), width), fallback, span));
      }
      const Stmt cut = make_stmt(If{mask.somewhere, {narrow}, none}, span);
      return make_stmt(If{both(mask.throughout, fits), wide, {cut}}, span);
    };
    if (const int64_t width = vector_width(lowering, unmasked, group, facts); width >= 4 * even) {
      return for_each_run(group, width, span, [&](const Expr& first) {
        return wide_or_narrow(first, width, boolean(true), {move(unmasked, first, width)});
      });
    }
    if (loads && !unmasked->reads_memory && can_shift(lowering, unmasked, group, facts)) {
      return for_each_run(group, widest, span, [&](const Expr& first) {
        const Expr start = substitute(unmasked, {{group.lane, first}});
        const Expr shift = misalignment(start, widest, facts);
        std::vector<Expr> indices = indices_of(start);
        Expr& column = indices.back();
        column = facts.simplify(column - shift);
        const Expr fits = both(le(0, column), le(column, memory->buffer->shape.back() - 2 * widest));
        return wide_or_narrow(first, widest, fits,
                              shifted_load(place(memory->buffer, indices), shift, registers, first, span));
      });
    }
  }
  if (even == 1) return std::nullopt;
  return for_each_run(group, even, span, [&](const Expr& first) { return move(memory, first, even); });
}

std::optional<Block> asynchronous_move(const Lowering& lowering, const Stmt& stmt, const Group& group,
                                       const Facts& facts) {
  const auto* write = as<Store>(stmt);
  if (write == nullptr || write->place->buffer->scope != Scope::Shared || !is_true(mask_of(write->place)))
    return std::nullopt;
  // A choice between a load and zero is a load under a narrower mask.
  Expr value = write->value;
  const Expr zero = constant({value->dtype, 0});
  Expr wanted = boolean(true);
  if (value->op == Op::Select && value->args[2] == zero) {
    wanted = value->args[0];
    value = Expr(value->args[1]);
  }
  if (value->op != Op::Load || value->args[1] != zero || value->args[0]->buffer->scope != Scope::Global)
    return std::nullopt;
  const Expr source = place(value->args[0]->buffer, indices_of(value->args[0]), both(wanted, mask_of(value->args[0])));
  const int64_t width =
      std::min(vector_width(lowering, write->place, group, facts), vector_width(lowering, source, group, facts));
  const int64_t size = width * bits(value->dtype) / 8;
  if (size < 4) return std::nullopt;
  return for_each_run(group, width, stmt->span, [&](const Expr& first) {
    const Substitution at{{group.lane, first}};
    return instruction(Opcode::CpAsync, {substitute(write->place, at), substitute(source, at), integer(size)},
                       stmt->span);
  });
}

MatrixMover::MatrixMover(const Parallel& loop, const Layout& layout, Expr thread, const Facts& facts)
    : loop_(loop), layout_(layout), thread_(std::move(thread)), facts_(facts) {
  if (layout.threads.size() < 2 || count(layout.threads) % kWarp != 0) return;
  const Digit& quad = layout.threads[0];
  const int row_axis = layout.threads[1].axis;
  if (quad.axis != kReplicated && row_axis != kReplicated && row_axis != quad.axis &&
      starts_with(layout.threads, {{4, quad.axis, quad.stride}, {8, row_axis, 1}}) &&
      starts_with(layout.registers, {{quad.stride, quad.axis, 1}})) {
    packed_ = quad.stride;
  }
}

int64_t MatrixMover::group_size(DType dtype, int64_t registers) const {
  if (packed_ * bits(dtype) != 32) return 0;
  int64_t matrices = 4;
  while (registers % (matrices * packed_) != 0) matrices /= 2;
  return matrices * packed_;
}

std::optional<int> MatrixMover::contiguous_axis(const Expr& place) const {
  const int64_t element_bits = bits(place->buffer->dtype);
  const bool reads_registers =
      any_of(place, [](const Expr& expr) { return expr->op == Op::Place && expr->buffer->scope == Scope::Fragment; });
  if (packed_ * element_bits != 32 || place->buffer->scope != Scope::Shared || !is_true(mask_of(place)) ||
      reads_registers)
    return std::nullopt;
  // Only 16-bit matrices can be transposed on the way.
  for (size_t digit = 0; digit < (element_bits == 16 ? 2 : 1); ++digit) {
    const int axis = layout_.threads[digit].axis;
    if (is_contiguous(place, loop_.vars[axis], layout_.shape[axis], kVectorBits / element_bits, facts_)) return axis;
  }
  return std::nullopt;
}

std::optional<Block> MatrixMover::move(const Expr& access, const Buffer& registers, const Expr& first, int64_t lanes,
                                       const Span& span) const {
  const Expr& memory = place_of(access);
  const std::optional<int> axis = contiguous_axis(memory);
  if (!axis) return std::nullopt;
  // Lane l of the warp names row l % 8 of matrix l / 8.
  const int64_t matrices = lanes / packed_;
  const bool transposed = *axis != layout_.threads[0].axis;
  std::vector<Expr> row = element_at(layout_, thread_ / kWarp * kWarp, first + thread_ / 8 % matrices * packed_);
  Expr& index = row[layout_.threads[transposed ? 0 : 1].axis];
  index = index + thread_ % 8;

  Block result;
  Buffer words = registers;
  if (registers->dtype != memory->buffer->dtype) {
    words = make_tile(registers->name, memory->buffer->dtype, Scope::Local, {lanes});
    const Expr narrowed = cast(words->dtype, load(lanes_from(element(registers, 0), lanes)));
    result = {allocate(words), store(lanes_from(element(words, 0), lanes), narrowed, span)};
  }
  result.push_back(instruction(
      access->op == Op::Load ? Opcode::LoadMatrix : Opcode::StoreMatrix,
      {element(words, 0), substitute(memory, bind_vars(loop_.vars, row)), integer(matrices), boolean(transposed)},
      span));
  return result;
}

}  // namespace tw::gpu
