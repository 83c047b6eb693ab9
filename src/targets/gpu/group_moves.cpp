#include "targets/gpu/group_moves.h"

#include <algorithm>
#include <cstdlib>

#include "analysis/linear.h"
#include "ir/scalar.h"
#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "transform/flatten.h"

namespace tw::gpu {
namespace {

constexpr int64_t kVectorBits = 128;

/// Whether each aligned run of `width` values of `var`, which is below `extent`, is one aligned run of memory under one
/// mask.
bool is_contiguous(const Expr& place, const Var& var, int64_t extent, int64_t width, Facts facts) {
  const Buffer& buffer = place->buffer;
  if (buffer->strides.empty() || !is_int(buffer->strides.back(), 1) ||
      !uses(place->args[buffer->shape.size() - 1], var))
    return false;
  const Var run = make_var("run");
  const Var step = make_var("step");
  facts.bind_range(run, integer(0), integer(ceil_div(extent, width)));
  facts.bind_range(step, integer(0), integer(width));
  const Expr spread = facts.simplify(substitute(place, {{var, run * width + step}}));
  std::vector<Expr> indices = indices_of(spread);
  const std::optional<Affine> last = affine_in(indices.back(), step);
  if (!last || last->coefficient != 1 || uses(mask_of(spread), step)) return false;
  indices.back() = last->base;
  if (std::any_of(indices.begin(), indices.end(), [&](const Expr& index) { return uses(index, step); })) return false;
  return facts.divides(width, last->base) && facts.divides(width, flat_offset(buffer, indices, facts));
}

bool starts_aligned(const Function& function, const Buffer& buffer) {
  const Buffer& owner = root(buffer);
  if (owner->scope != Scope::Global || std::count(function.scratch.begin(), function.scratch.end(), owner) != 0)
    return true;
  return function.assumptions.aligned &&
         std::count(function.parameters.begin(), function.parameters.end(), Parameter(owner)) != 0;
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

/// Whether `condition` is true in all `width` lanes from `first` on.
Expr holds_throughout(const Expr& condition, const Var& lane, const Expr& first, int64_t width, const Facts& facts) {
  Expr result = boolean(true);
  for (const Expr& term : conjuncts(facts.simplify(condition))) {
    // A bound on an index needs checking only in the lane that comes nearest to it.
    int64_t rise = 0;
    if (term->op == Op::Lt || term->op == Op::Le) {
      if (!uses(term->args[1], lane)) rise = direction(term->args[0], lane, facts);
      if (!uses(term->args[0], lane)) rise = -direction(term->args[1], lane, facts);
    }
    const int64_t end = rise < 0 || !uses(term, lane) ? 1 : width;
    for (int64_t i = rise > 0 ? width - 1 : 0; i < end; ++i)
      result = both(result, substitute(term, {{lane, first + i}}));
  }
  return result;
}

}  // namespace

int64_t vector_width(const Function& function, const Expr& place, const Group& group, const Facts& facts) {
  if (!starts_aligned(function, place->buffer)) return 1;
  const int64_t element_bits = bits(place->buffer->dtype);
  for (int64_t width = kVectorBits / element_bits; width > 1 && width * element_bits >= 16; width /= 2) {
    if (group.lanes % width == 0 && is_contiguous(place, group.lane, group.lanes, width, facts)) return width;
  }
  return 1;
}

std::optional<Block> vector_move(const Function& function, const Expr& access, const Buffer& registers,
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
  const int64_t even = vector_width(function, memory, group, facts);
  // A ragged edge, such as the end of a vector of odd length, needs narrow accesses only in the run that it cuts.
  const Expr unmasked = place(memory->buffer, indices_of(memory));
  const bool is_ragged = memory->buffer->scope == Scope::Global && !mask_of(memory)->reads_memory;
  const int64_t width = is_ragged ? vector_width(function, unmasked, group, facts) : 1;
  if (width < 4 * even) {
    if (even == 1) return std::nullopt;
    return for_each_run(group, even, span, [&](const Expr& first) { return move(memory, first, even); });
  }
  return for_each_run(group, width, span, [&](const Expr& first) {
    const Expr is_whole = holds_throughout(mask_of(memory), group.lane, first, width, facts);
    const Stmt narrow = repeat(
        "w", width / even, LoopKind::Unrolled,
        [&](const Var& part) { return Block{move(memory, first + part * even, even)}; }, span);
    return make_stmt(If{is_whole, {move(unmasked, first, width)}, {narrow}}, span);
  });
}

std::optional<Block> asynchronous_move(const Function& function, const Stmt& stmt, const Group& group,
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
      std::min(vector_width(function, write->place, group, facts), vector_width(function, source, group, facts));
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
