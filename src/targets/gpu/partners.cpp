#include "targets/gpu/partners.h"

#include <fmt/core.h>

#include <bit>

#include "targets/gpu/build.h"
#include "targets/gpu/fragments.h"

namespace tw::gpu {
namespace {

/// The bit of the number, counted in `digits`, that flips with one bit of an index; 0 if there is no such bit.
int64_t bit_holding(const Digits& digits, int axis, int64_t bit) {
  int64_t weight = 1;
  for (const Digit& digit : digits) {
    if (digit.axis == axis && bit % digit.stride == 0 && digit.extent % (2 * bit / digit.stride) == 0)
      return std::has_single_bit(static_cast<uint64_t>(weight)) ? bit / digit.stride * weight : 0;
    weight *= digit.extent;
  }
  return 0;
}

/// Takes the flipped bits out of `indices`. Nothing if there are none, or if the layout spreads one over several.
std::optional<Flip> take_flips(std::vector<Expr>& indices, const Layout& layout) {
  Flip flip;
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    const Expr index = indices[axis];
    if (index->op != Op::BitXor) continue;
    const size_t side = as_int(index->args[0]) ? 0 : 1;
    const int64_t flipped = as_int(index->args[side]).value_or(0);
    if (flipped <= 0 || flipped >= layout.shape[axis]) return std::nullopt;
    for (int64_t bit = 1; bit <= flipped; bit *= 2) {
      if ((flipped & bit) == 0) continue;
      const Flip one{bit_holding(layout.threads, axis, bit), bit_holding(layout.registers, axis, bit)};
      if (one == Flip{}) return std::nullopt;
      flip = {flip.thread | one.thread, flip.reg | one.reg};
    }
    indices[axis] = index->args[1 - side];
  }
  return flip == Flip{} ? std::nullopt : std::optional(flip);
}

}  // namespace

Block fetch_partners(Lowering& lowering, const Stmt& stmt, const Facts& facts) {
  Plan& plan = lowering.plan;
  const Parallel& loop = *as<Parallel>(stmt);
  if (!plan.loops.contains(loop.vars[0])) return {stmt};
  const BufferSet written = effects_of(stmt).writes;
  Block result;
  Block rest{stmt};
  for (const FragmentAccess& access : fragment_accesses(loop.body)) {
    const Buffer& fragment = access.place->buffer;
    const Layout& layout = plan.fragments.at(fragment);
    if (written.contains(fragment) || layout.is_held_whole() || layout.is_padded() || bits(fragment->dtype) < 8)
      continue;
    std::vector<Expr> own = indices_of(access.place);
    const std::optional<Flip> flip = take_flips(own, layout);
    // Every replica would take its own room in shared memory.
    if (!flip || (flip->thread >= kWarp && layout.replicas() > 1) ||
        !is_in_reach(loop, plan.loops.at(loop.vars[0]), {place(fragment, own)}, layout, facts)) {
      continue;
    }
    const Buffer partners =
        make_tile(fragment->name + "_partners", fragment->dtype, Scope::Fragment, layout.shape, stmt->span);
    const auto fetch = [&](const std::vector<Expr>& at) {
      std::vector<Expr> from = at;
      for (size_t axis = 0; axis < at.size(); ++axis) {
        const Expr& index = access.place->args[axis];
        if (index != own[axis]) from[axis] = at[axis] ^ *as_int(index->args[as_int(index->args[0]) ? 0 : 1]);
      }
      return Block{store(place(partners, at), load(place(fragment, from)), stmt->span)};
    };
    append(result, {allocate(partners), for_each_point(layout.shape, fetch, stmt->span)});
    const Var& key = as<Parallel>(result.back())->vars[0];
    plan.fragments[partners] = plan.loops[key] = layout;
    plan.partner_loops[key] = *flip;
    rest = rewrite_exprs(
        rest, [&](const Expr& expr) { return expr == access.place ? place(partners, own, mask_of(expr)) : expr; });
    const bool is_near = flip->thread < lowering.device.shuffle_width(count(layout.threads));
    lowering.context.note(stmt->span, "layout",
                          fmt::format("'{}' finds its partners {}", fragment->name,
                                      flip->thread == 0 ? "in each thread's own registers"
                                      : is_near         ? "by shuffles"
                                                        : "through shared memory"));
  }
  append(result, rest);
  return result;
}

Block lower_partner_loop(const Crew& crew, const Stmt& stmt, const Flip& flip) {
  const Span& span = stmt->span;
  const Store& fetch = *as<Store>(as<Parallel>(stmt)->body[0]);
  const Buffer& source = crew.registers_of(fetch.value->args[0]->buffer);
  const Buffer& partners = crew.registers_of(fetch.place->buffer);
  const int64_t registers = count(crew.layout_of(fetch.place->buffer).registers);
  const auto each = [&](const std::function<Block(const Var&)>& body) {
    return repeat("r", registers, LoopKind::Share, body, span);
  };
  const auto offered = [&](const Var& reg) { return load(element(source, reg ^ flip.reg)); };
  if (flip.thread == 0)
    return {each([&](const Var& reg) { return Block{store(element(partners, reg), offered(reg), span)}; })};
  if (flip.thread < crew.lowering.device.shuffle_width(crew.size)) {
    return {each([&](const Var& reg) {
      const Var other = make_var("other", source->dtype);
      return Block{make_stmt(Instruction{Opcode::ShuffleXor, {offered(reg), integer(flip.thread)}, other}, span),
                   store(element(partners, reg), other, span)};
    })};
  }
  // Neighbouring threads take neighbouring banks.
  const Buffer exchange =
      make_tile(source->name + "_exchange", source->dtype, Scope::Shared, {registers, crew.size}, span);
  return {allocate(exchange),
          each([&](const Var& reg) { return Block{store(place(exchange, {reg, crew.thread}), offered(reg), span)}; }),
          each([&](const Var& reg) {
            return Block{store(element(partners, reg), load(place(exchange, {reg, crew.thread ^ flip.thread})), span)};
          })};
}

}  // namespace tw::gpu
