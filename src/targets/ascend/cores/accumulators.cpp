#include <algorithm>

#include "analysis/uniformity.h"
#include "ir/walk.h"
#include "support/error.h"
#include "targets/ascend/cores/hand_over.h"

namespace tw::ascend {
namespace {

/// Whether the statement, which touches the tile, sets all of it before it reads any. `firsts` are the first values of
/// loops.
bool sets_whole(const Stmt& stmt, const Buffer& tile, const Facts& facts, Substitution firsts = {}) {
  const auto proves = [&](const Expr& condition) { return facts.proves(substitute(condition, firsts)); };
  if (const auto* fill = as<Fill>(stmt)) return fill->destination.is_whole();
  if (const auto* gemm = as<Gemm>(stmt)) return gemm->c.is_whole() && proves(gemm->clear);
  const Block* body = as<OnCore>(stmt) != nullptr ? &as<OnCore>(stmt)->body : nullptr;
  const auto* loop = as<For>(stmt);
  if (loop != nullptr && proves(lt(loop->begin, loop->end)) && !jumps_out(loop->body)) {
    firsts[loop->var] = substitute(loop->begin, firsts);
    body = &loop->body;
  }
  if (body == nullptr) return false;
  const auto first = std::ranges::find_if(*body, [&](const Stmt& inner) { return effects_of(inner).touches(tile); });
  return first != body->end() && sets_whole(*first, tile, facts, firsts);
}

/// The block with the tile allocated as deep inside it as no value is lost; nothing if it needs one from outside.
std::optional<Block> allocate_inside(Block block, const Stmt& allocation, Facts facts) {
  const Buffer& tile = as<Allocate>(allocation)->buffer;
  const auto touches = [&](const Stmt& stmt) { return effects_of(stmt).touches(tile); };
  const auto first = std::ranges::find_if(block, touches);
  if (first == block.end()) return block;
  std::for_each(block.begin(), first, [&](const Stmt& stmt) { facts.step_over(stmt); });
  if (std::ranges::count_if(block, touches) == 1 && as<Parallel>(*first) == nullptr &&
      !own_effects(*first).touches(tile)) {
    bool fits = true;
    const Stmt narrowed = map_blocks(*first, [&](const Block& body) {
      const std::optional<Block> inner = allocate_inside(body, allocation, facts.inside(*first, body));
      fits = fits && inner;
      return inner.value_or(body);
    });
    if (fits) {
      *first = narrowed;
      return block;
    }
  }
  if (!sets_whole(*first, tile, facts)) return std::nullopt;
  block.insert(first, allocation);
  return block;
}

/// An accumulator that vector code changes lives in UB, since nothing but products can write L0C. Each run of
/// statements in which only the cube core touches it is done in L0C, and its result replaces, or is added to, the tile.
class SumSplitter {
 public:
  SumSplitter(const Buffer& tile, const StmtSet& vector_steps, const Workspace& workspace)
      : tile_(tile), sums_(twin_in(Bank::L0C, tile)), vector_steps_(vector_steps), workspace_(workspace) {}

  [[nodiscard]] Block run(const Block& body, const Facts& facts) const {
    return allocate_beside(split(body, facts, true), tile_, sums_);
  }

 private:
  using Position = Block::const_iterator;

  [[nodiscard]] bool touches(const Stmt& stmt) const { return effects_of(stmt).touches(tile_); }

  [[nodiscard]] bool multiplies(const Block& block) const {
    return any_of(block,
                  [&](const Stmt& stmt) { return as<Gemm>(stmt) != nullptr && as<Gemm>(stmt)->c.buffer == tile_; });
  }

  /// The end of the longest run from `first` whose steps on the tile all pass the test.
  [[nodiscard]] Position end_of_run(Position first, Position last, const std::function<bool(const Stmt&)>& fits) const {
    Position end = first;
    for (; first != last && !jumps_out({*first}); ++first) {
      const auto breaks = [&](const Stmt& stmt) {
        const bool allocates = as<Allocate>(stmt) != nullptr && as<Allocate>(stmt)->buffer == root(tile_);
        return allocates || (own_effects(stmt).touches(tile_) && !fits(stmt));
      };
      if (any_of({*first}, breaks)) break;
      if (touches(*first)) end = first + 1;
    }
    return end;
  }

  /// Brings a region of the sums into the tile: in place of its values where `replaces`, else on top of them.
  [[nodiscard]] Block collect(Region region, const Expr& replaces, const Span& span) const {
    const Region target = region;
    region.buffer = sums_;
    Block result = pass_through(workspace_, region, tile_, span);
    if (is_true(replaces)) return result;
    const Stmt overwrite = result.back();
    const Buffer part = make_tile(tile_->name + "_part", tile_->dtype, Scope::Shared,
                                  region.squeezed().empty() ? std::vector<int64_t>{1} : region.squeezed(), span);
    Parallel loop;
    for (const int64_t extent : region.squeezed()) {
      loop.vars.push_back(make_var("i"));
      loop.extents.push_back(integer(extent));
    }
    const Expr element = target.at_squeezed(loop.vars);
    loop.body = {make_stmt(Store{element, load(element) + load(Region::whole(part).at_squeezed(loop.vars))}, span)};
    const Block add = {make_stmt(Allocate{part}, span),
                       make_stmt(Copy{workspace_.under(region), Region::whole(part), {}}, span),
                       loop.vars.empty() ? loop.body.front() : make_stmt(loop, span)};
    result.back() = make_stmt(If{replaces, {overwrite}, add}, span);
    return result;
  }

  [[nodiscard]] Block on_cube(const Block& run, bool adds) const {
    const Span& span = run.back()->span;
    Block result;
    if (adds) {
      result = for_each_matrix(sums_, span, [&](const Region& matrix) {
        return Block{make_stmt(Fill{matrix, constant({sums_->dtype, 0})}, span)};
      });
    }
    append(result, redirect(run, tile_, sums_));
    append(result,
           for_each_matrix(tile_, span, [&](const Region& matrix) { return collect(matrix, boolean(!adds), span); }));
    return result;
  }

  [[nodiscard]] Block on_cube_alone(const Gemm& gemm, const Span& span) const {
    Gemm fresh = gemm;
    fresh.c.buffer = sums_;
    fresh.clear = boolean(true);
    Block result{make_stmt(std::move(fresh), span)};
    append(result, collect(gemm.c, gemm.clear, span));
    return result;
  }

  [[nodiscard]] Block split(const Block& block, Facts facts, bool has_values) const {
    const auto is_cubes = [&](const Stmt& stmt) { return !vector_steps_.contains(stmt); };
    const auto only_adds = [&](const Stmt& stmt) {
      return is_cubes(stmt) && as<Gemm>(stmt) != nullptr && is_false(as<Gemm>(stmt)->clear);
    };
    Block result;
    for (Position first = block.begin(); first != block.end();) {
      const Stmt& stmt = *first;
      Position end = first;
      const auto takes_run = [&](const std::function<bool(const Stmt&)>& fits) {
        end = end_of_run(first, block.end(), fits);
        return multiplies(Block(first, end));
      };
      const auto* gemm = as<Gemm>(stmt);
      if (touches(stmt) && (!has_values || sets_whole(stmt, tile_, facts)) && takes_run(is_cubes)) {
        append(result, on_cube(Block(first, end), false));
      } else if (touches(stmt) && takes_run(only_adds) && (gemm == nullptr || end != first + 1)) {
        append(result, on_cube(Block(first, end), true));
      } else if (end = first + 1; gemm != nullptr && gemm->c.buffer == tile_) {
        append(result, on_cube_alone(*gemm, stmt->span));
      } else {
        const bool repeats = as<For>(stmt) != nullptr || as<While>(stmt) != nullptr;
        result.push_back(map_blocks(stmt, [&](const Block& body) {
          return multiplies(body) ? split(body, facts.inside(stmt, body), has_values || repeats) : body;
        }));
      }
      const auto* allocation = as<Allocate>(stmt);
      has_values = allocation != nullptr && allocation->buffer == root(tile_) ? false : has_values || touches(stmt);
      for (; first != end; ++first) facts.step_over(*first);
    }
    return result;
  }

  const Buffer& tile_;
  Buffer sums_;
  const StmtSet& vector_steps_;
  const Workspace& workspace_;
};

/// The type in which copies take the sums, if they are all that read them.
std::optional<DType> copied_type(const Buffer& tile, const std::vector<Step>& readers) {
  std::optional<DType> common;
  for (const Step& step : readers) {
    const auto* copy = as<Copy>(step.stmt);
    if (copy == nullptr || copy->source.buffer != tile) return std::nullopt;
    const DType dtype = copy->destination.buffer->dtype;
    const bool narrows = tile->dtype == DType::F32 && (dtype == DType::F16 || dtype == DType::BF16);
    common = narrows && common.value_or(dtype) == dtype ? dtype : tile->dtype;
  }
  return common;
}

/// An accumulator that vector code only reads stays in L0C, and is copied out for them.
Block mirror_sums(const Buffer& tile, const std::vector<Step>& steps, const StmtSet& readers, const Kernel& kernel,
                  const Job& job) {
  const std::optional<DType> copied = copied_type(tile, steps);
  const Workspace workspace(tile, copied.value_or(tile->dtype), steps.front().stmt->span, kernel, job);
  const Buffer twin = twin_in(Bank::Unified, tile);
  Block body = update_before(kernel.body, tile, readers, [&](const Span& span) {
    return for_each_matrix(tile, span, [&](const Region& matrix) {
      const Block copies = pass_through(workspace, matrix, twin, span);
      return copied ? Block{copies.front()} : copies;
    });
  });
  body = replace(body, readers, [&](const Stmt& reader) {
    if (!copied) return redirect({reader}, tile, twin);
    const Copy& copy = *as<Copy>(reader);
    const Expr fallback = copy.fallback ? cast(*copied, copy.fallback) : Expr();
    return Block{make_stmt(Copy{workspace.under(copy.source), copy.destination, fallback}, reader->span)};
  });
  return redirect(allocate_beside(body, tile, twin), tile, in_bank(tile, Bank::L0C));
}

}  // namespace

Block shorten_lives_of_sums(const Block& body, const Facts& facts) {
  Block result = body;
  visit(body, [&](const Stmt& allocation) {
    if (as<Allocate>(allocation) == nullptr || as<Allocate>(allocation)->buffer->bank != Bank::L0C) return;
    const Block without = replace(result, {allocation}, [](const Stmt&) { return Block{}; });
    result = allocate_inside(without, allocation, facts).value_or(result);
  });
  return result;
}

Block place_accumulator(const Buffer& tile, const Kernel& kernel, const Job& job) {
  std::vector<Step> steps = steps_of(kernel, job);
  std::erase_if(steps, [&](const Step& step) {
    const auto* gemm = as<Gemm>(step.stmt);
    if (!step.effects.touches(tile)) return true;
    return gemm != nullptr ? gemm->c.buffer == tile : is_cube_step(step, tile, Bank::L0C);
  });
  if (steps.empty() && !tile->owner) return redirect(kernel.body, tile, in_bank(tile, Bank::L0C));

  StmtSet vector_steps;
  Span change;
  // Control flow that reads the tile holds other statements, which a mirror could not tell from its readers.
  bool can_mirror = !tile->owner;
  for (const Step& step : steps) {
    vector_steps.insert(step.stmt);
    if (as<Parallel>(step.stmt) == nullptr) for_each_block(step.stmt, [&](const Block&) { can_mirror = false; });
    if (!step.effects.writes.contains(root(tile))) continue;
    can_mirror = false;
    change = step.stmt->span;
  }
  if (can_mirror) return mirror_sums(tile, steps, vector_steps, kernel, job);
  if (change && vector_cores_differ(kernel)) {
    refuse(change, "only products can write '{}', which is in L0C; copy it to a tile in UB, and change that",
           tile->name);
  }
  const Workspace workspace(tile, tile->dtype, change ? change : tile->span, kernel, job);
  const Block body = SumSplitter(tile, vector_steps, workspace).run(kernel.body, job.facts(kernel));
  return tile->owner ? body : redirect(body, tile, in_bank(tile, Bank::Unified));
}

}  // namespace tw::ascend
