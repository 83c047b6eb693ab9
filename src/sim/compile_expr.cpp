#include "sim/compile_expr.h"

#include <algorithm>
#include <tuple>

#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::sim {
namespace {

Scalar fold(const Bindings& bindings, const Expr& expr) {
  if (expr->op == Op::Const) return {expr->dtype, expr->bits};
  if (expr->op == Op::Var) return bindings.scalars.at(expr);
  ensure(expr->op >= Op::Cast, "a launch's sizes read no memory");
  std::vector<Scalar> operands;
  operands.reserve(expr->args.size());
  for (const Expr& arg : expr->args) operands.push_back(fold(bindings, arg));
  return evaluate(expr->op, expr->dtype, operands);
}

}  // namespace

int64_t Bindings::value_of(const Expr& expr) const { return fold(*this, expr).as_int(); }

Expr spanned_bytes(const Buffer& buffer) {
  Expr elements = integer(1, DType::I64);
  Expr empty = boolean(false);
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    const Expr extent = cast(DType::I64, buffer->shape[axis]);
    elements = elements + (extent - 1) * cast(DType::I64, buffer->strides[axis]);
    empty = either(empty, le(extent, 0));
  }
  return select(empty, integer(0, DType::I64), ceil_div(elements * bits(buffer->dtype), 8));
}

ExprCompiler::ExprCompiler(const Kernel& kernel, Level level, const Bindings& bindings, Program& program)
    : kernel_(kernel), level_(level), bindings_(bindings), program_(program) {
  constant_slot({DType::Bool, 1});
  for (const auto& [var, value] : bindings.scalars) variables_[var] = {constant_slot(value)};
  variables_[kernel.thread] = {kThreadIndex};
  for (size_t axis = 0; axis < kernel.block_vars.size(); ++axis) {
    variables_[kernel.block_vars[axis]] = {block_index_slot(axis)};
  }
  program.variables = live_variables_ = block_index_slot(3).index;
  if (level == Level::Thread) program.block_bytes = kernel.launch.shared_bytes;
}

Command& ExprCompiler::start_command() {
  computed_.clear();
  live_temporaries_ = 0;
  return program_.commands.emplace_back();
}

Slots ExprCompiler::define(const Var& var) {
  Slots slots;
  for (int i = 0; i < var->lanes; ++i) slots.push_back({Slot::Variable, live_variables_++});
  program_.variables = std::max(program_.variables, live_variables_);
  return variables_[var] = slots;
}

Slot ExprCompiler::constant_slot(Scalar value) {
  const uint64_t bits = Format(value.dtype).wrap(value.bits);
  const Slot next{Slot::Constant, static_cast<uint32_t>(program_.constants.size())};
  const auto [entry, added] = constants_.try_emplace(bits, next);
  if (added) program_.constants.emplace_back().bits.fill(bits);
  return entry->second;
}

Slot ExprCompiler::temporaries(int count) {
  const Slot first{Slot::Temporary, live_temporaries_};
  live_temporaries_ += count;
  program_.temporaries = std::max(program_.temporaries, live_temporaries_);
  return first;
}

Slot ExprCompiler::emit(Op op, DType result, DType operand, const Slots& operands) {
  Step step{.operation = {op, static_cast<int>(operands.size()), Format(result), Format(operand)},
            .result = temporaries(1),
            .operands = {}};
  step.operands.fill(operands.back());
  std::copy(operands.begin(), operands.end(), step.operands.begin());
  program_.commands.back().steps.push_back(step);
  return step.result;
}

Slot ExprCompiler::narrowed(Slot guard, Slot condition, bool holds) {
  if (!holds) condition = emit(Op::Not, DType::Bool, DType::Bool, {condition});
  if (guard == kTrue || condition == kTrue) return guard == kTrue ? condition : guard;
  return emit(Op::And, DType::Bool, DType::Bool, {guard, condition});
}

Slots ExprCompiler::values(const Expr& expr, Slot guard) {
  if (expr->op == Op::Const) return Slots(expr->lanes, constant_slot({expr->dtype, expr->bits}));
  if (expr->op == Op::Var) {
    const auto found = variables_.find(expr);
    if (found == variables_.end()) internal_error(fmt::format("variable '{}' is not defined", expr->name));
    return found->second;
  }
  if (const auto found = computed_.find(expr); found != computed_.end()) return found->second;
  Slots slots = translate(expr, guard);
  if (!expr->reads_memory || guard == kTrue) computed_[expr] = slots;
  return slots;
}

Slots ExprCompiler::translate(const Expr& expr, Slot guard) {
  switch (expr->op) {
    case Op::Place:
    case Op::Load:
      return read(expr, guard);
    case Op::Broadcast:
      return Slots(expr->lanes, values(expr->args[0], guard).front());
    case Op::Ramp: {
      Slots slots;
      for (int i = 0; i < expr->lanes; ++i) slots.push_back(values(expr->args[0] + expr->args[1] * i, guard).front());
      return slots;
    }
    case Op::Extern:
      internal_error("an extern call was not refused");
    default:
      return operation(expr, guard);
  }
}

Slots ExprCompiler::operation(const Expr& expr, Slot guard) {
  Op op = expr->op;
  std::vector<Expr> args = expr->args;
  // Index arithmetic is full of these, and dividing is slow.
  if (const int64_t divisor = as_int(args.back()).value_or(0); is_power_of_two(divisor)) {
    if (op == Op::FloorDiv) args[1] = integer(std::countr_zero(static_cast<uint64_t>(divisor)), expr->dtype);
    if (op == Op::FloorMod) args[1] = integer(divisor - 1, expr->dtype);
    if (op == Op::FloorDiv || op == Op::FloorMod) op = op == Op::FloorDiv ? Op::Shr : Op::BitAnd;
  }
  const bool lazy = op == Op::Select || op == Op::And || op == Op::Or;
  std::vector<Slots> operands;
  for (size_t i = 0; i < args.size(); ++i) {
    const bool guarded = lazy && i > 0 && args[i]->reads_memory && operands[0].size() == 1;
    operands.push_back(values(args[i], guarded ? narrowed(guard, operands[0][0], i == 1 && op != Op::Or) : guard));
  }
  Slots results;
  for (int i = 0; i < expr->lanes; ++i) {
    Slots scalars;
    for (const Slots& operand : operands) scalars.push_back(operand[operand.size() == 1 ? 0 : i]);
    results.push_back(emit(op, expr->dtype, args.back()->dtype, scalars));
  }
  return results;
}

Slots ExprCompiler::read(const Expr& expr, Slot guard) {
  const bool loads = expr->op == Op::Load;
  Access source = access(loads ? expr->args[0] : expr, guard);
  if (loads) {
    const Expr& fallback = expr->args[1];
    source.fallback = values(fallback, fallback->reads_memory ? narrowed(guard, source.mask, false) : guard);
    source.fallback.resize(source.count, source.fallback.front());
  }
  const int count = source.count;
  const Slot first = temporaries(count);
  Command& command = program_.commands.back();
  command.steps.push_back({{expr->op, 0, Format(), Format()}, first, {}, command.reads.size()});
  command.reads.push_back(std::move(source));
  Slots slots;
  for (int i = 0; i < count; ++i) slots.push_back({Slot::Temporary, first.index + i});
  return slots;
}

Access ExprCompiler::corner(const Buffer& buffer, const std::vector<Expr>& indices, Slot guard) {
  Access result;
  result.buffer = buffer;
  result.storage = storage(buffer);
  result.format = Format(buffer->dtype);
  if (program_.storages[result.storage].bound) {
    const auto found = binds_.find(result.storage);
    if (found == binds_.end()) internal_error(fmt::format("tensor '{}' is not defined", buffer->name));
    std::tie(result.bound_address, result.bound_bytes) = found->second;
  }
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Slot extent = value(buffer->shape[axis]);
    result.dimensions.push_back({values(indices[axis], guard).front(), extent, value(buffer->strides[axis]), extent});
  }
  return result;
}

Access ExprCompiler::access(const Expr& place, Slot guard) {
  ensure(place->op == Op::Place && mask_of(place)->lanes == 1, "a memory operand is a place with a scalar mask");
  const Slot mask = narrowed(guard, values(mask_of(place), guard).front(), true);
  std::vector<Expr> indices = indices_of(place);
  int count = 1;
  if (!indices.empty() && indices.back()->lanes > 1) {
    const Expr run = indices.back();
    ensure(run->op == Op::Ramp && is_int(run->args[1], 1), "a vector access is contiguous");
    count = run->lanes;
    indices.back() = run->args[0];
  }
  Access result = corner(place->buffer, indices, mask);
  result.mask = mask;
  result.count = count;
  return result;
}

Access ExprCompiler::region(const Region& region) {
  Access result = corner(region.buffer, region.corner, kTrue);
  for (size_t axis = 0; axis < region.ends.size(); ++axis) {
    if (region.ends[axis]) result.dimensions[axis].end = value(region.ends[axis]);
  }
  return result;
}

void ExprCompiler::place_on_chip(Storage& storage) {
  storage.bytes = bindings_.value_of(spanned_bytes(storage.buffer));
  if (storage.buffer->scope != Scope::Local && level_ == Level::Thread) {
    const auto& placements = kernel_.launch.placements;
    const auto placement = std::find_if(placements.begin(), placements.end(), [&](const SharedPlacement& candidate) {
      return root(candidate.buffer) == storage.buffer;
    });
    if (placement == placements.end() || placement->offset < 0 ||
        placement->offset + storage.bytes > program_.block_bytes) {
      internal_error(fmt::format("'{}' has no place inside the block's shared memory", storage.buffer->name));
    }
    storage.offset = placement->offset;
    storage.contended = true;
    return;
  }
  int64_t& used = storage.buffer->scope == Scope::Local ? program_.thread_bytes : program_.block_bytes;
  storage.offset = used;
  used += round_up(storage.bytes, 16);
}

size_t ExprCompiler::storage(const Buffer& buffer) {
  const auto [entry, added] = storages_.try_emplace(root(buffer), program_.storages.size());
  if (!added) return entry->second;
  Storage& storage = program_.storages.emplace_back();
  storage.buffer = root(buffer);
  if (storage.buffer->scope != Scope::Global) {
    storage.origin = static_cast<Origin>(std::min<size_t>(program_.storages.size(), kUnknownOrigin));
    place_on_chip(storage);
  } else if (const auto tensor = bindings_.tensors.find(storage.buffer); tensor != bindings_.tensors.end()) {
    storage.tensor = tensor->second;
    storage.bytes = bindings_.value_of(spanned_bytes(storage.buffer));
  } else {
    storage.bound = true;
  }
  return entry->second;
}

}  // namespace tw::sim
