#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "analysis/linear.h"
#include "support/arithmetic.h"
#include "targets/gpu/build.h"
#include "targets/gpu/fragments.h"
#include "targets/gpu/group_moves.h"
#include "targets/gpu/passes.h"
#include "targets/gpu/residue.h"
#include "transform/simplify.h"

// A row of 1003 16-bit elements that starts 3 short of a multiple of 16 bytes has no aligned vectors at columns 0, 8,
// 16 and so on, but has them at 3, 11, 19. So each loop over the row, and each fragment that holds it, is cut in two:
//
//   body: column j + 3, for j < 992, in aligned vectors
//   edge: column (992 + j + 3) % 1003, for j < 11, one element to a thread
//
// The sizes are the same for every row, and only the 3 is found at run time. The edge is at least a vector long, which
// keeps the body's shifted loads of other tensors inside their rows.

namespace tw::gpu {
namespace {

/// In a shorter row, the edge would cost more than the vectors gain.
constexpr int64_t kFewestVectors = 64;

/// The items at the extents other than 1.
template <class Item>
std::vector<Item> squeezed(const std::vector<Item>& items, const Shape& shape) {
  std::vector<Item> result;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1) result.push_back(items[d]);
  }
  return result;
}

/// The extents other than 1 of a parallel loop; empty if it is none, or not constant.
Shape box_of(const Stmt& stmt) {
  const auto* loop = as<Parallel>(stmt);
  const Shape shape = loop != nullptr ? constant_shape(*loop).value_or(Shape{}) : Shape{};
  return squeezed(shape, shape);
}

std::vector<Var> vars_of(const Parallel& loop) { return squeezed(loop.vars, constant_shape(loop).value_or(Shape{})); }

/// The first variables of each body and its edge.
using Cuts = std::vector<std::pair<Var, Var>>;

/// Cuts all loops over one box in a block, and their fragments.
class RowCutter {
 public:
  RowCutter(Lowering& lowering, Cuts& cuts, const Block& block, Shape box, const Facts& facts)
      : lowering_(lowering), cuts_(cuts), block_(block), box_(std::move(box)) {
    for (size_t d = 0; d < box_.size(); ++d) point_.push_back(make_var("i"));
    visit_with_facts(block, facts, [&](const Stmt& stmt, const Facts& here) {
      if (!is_member(stmt)) return;
      const Parallel& loop = *as<Parallel>(stmt);
      loops_.emplace_back(stmt, here.inside(stmt, loop.body));
      element_bits_ = std::min(element_bits_, narrowest_element(loop.body));
      for (const FragmentAccess& access : fragment_accesses(loop.body)) {
        if (uses(access.place, vars_of(loop).back())) fragments_.insert(access.place->buffer);
      }
    });
  }

  /// The block with its loops cut, or as it was if that is not possible or gains nothing.
  Block run() {
    if (element_bits_ < 8 || box_.back() < kFewestVectors * vector()) return block_;
    const Expr offset = common_offset();
    if (!offset || !is_steady(offset) || !owns_fragments() || !hides_order(block_)) return block_;
    for (const Buffer& fragment : fragments_) {
      bodies_[fragment] = make_body(fragment->name, fragment->dtype, fragment);
      edges_[fragment] = resized(fragment->name + "_edge", fragment->dtype, fragment, edge_columns());
    }
    lowering_.context.note(loops_[0].first->span, "layout",
                           fmt::format("rows start between vectors, so each is cut into {} aligned elements and {} at "
                                       "its edges",
                                       body_columns(), edge_columns()));
    return rewrite(block_, [&](const Stmt& stmt) -> std::optional<Block> {
      if (is_member(stmt)) return cut_loop(stmt, offset);
      if (const auto* allocation = as<Allocate>(stmt); allocation != nullptr && fragments_.contains(allocation->buffer))
        return Block{allocate(bodies_.at(allocation->buffer)), allocate(edges_.at(allocation->buffer))};
      if (const auto* reduce = as<Reduce>(stmt); reduce != nullptr && fragments_.contains(reduce->source.buffer))
        return reduce_parts(*reduce, stmt->span);
      return std::nullopt;
    });
  }

 private:
  [[nodiscard]] int64_t vector() const { return kVectorBits / element_bits_; }
  [[nodiscard]] int64_t edge_columns() const { return vector() + box_.back() % vector(); }
  [[nodiscard]] int64_t body_columns() const { return box_.back() - edge_columns(); }
  [[nodiscard]] bool is_member(const Stmt& stmt) const { return box_of(stmt) == box_; }

  static int column_axis(const Shape& shape) {
    int axis = static_cast<int>(shape.size()) - 1;
    while (shape[axis] == 1) --axis;
    return axis;
  }

  static Buffer resized(const std::string& name, DType dtype, const Buffer& fragment, int64_t columns) {
    Shape shape = tile_shape(fragment);
    shape[column_axis(shape)] = columns;
    return make_tile(name, dtype, Scope::Fragment, shape, fragment->span);
  }

  Buffer make_body(const std::string& name, DType dtype, const Buffer& fragment) {
    Buffer body = resized(name, dtype, fragment, body_columns());
    const Shape shape = tile_shape(body);
    lowering_.plan.fragments[body] = blocked(
        shape, lowering_.plan.threads, {.axis = column_axis(shape), .vector = vector(), .element_bits = element_bits_});
    return body;
  }

  /// How far past a vector the row of `place` starts, at `point_`. Null unless columns are neighbours in a tensor.
  [[nodiscard]] Expr offset_of(const Expr& place, const Parallel& loop, const Facts& facts) const {
    const std::vector<Var> vars = vars_of(loop);
    const Buffer& buffer = place->buffer;
    std::vector<Expr> indices = indices_of(place);
    const std::optional<Affine> column = affine_in(indices.back(), vars.back());
    if (buffer->scope != Scope::Global || !starts_aligned(lowering_.function, buffer) ||
        !is_int(buffer->strides.back(), 1) || !column || column->coefficient != 1) {
      return {};
    }
    indices.back() = column->base;
    const Expr start = tw::place(buffer, indices);
    if (uses(start, vars.back())) return {};
    return substitute(misalignment(start, vector(), facts), bind_vars(vars, point_));
  }

  /// The offset that all stores share, or without stores that of the load of highest rank; other loads can be shifted.
  /// Null if an access would be left with narrow, scattered elements, or if all are aligned as they are.
  [[nodiscard]] Expr common_offset() const {
    const BufferSet written = effects_of(lowering_.kernel.body).writes;
    std::vector<Expr> binding;
    Expr leading;
    size_t rank = 0;
    for (const auto& member : loops_) {
      const Parallel& loop = *as<Parallel>(member.first);
      visit_exprs(loop.body, [&](const Expr& expr) {
        if (expr->op != Op::Place || !is_memory(expr->buffer)) return;
        if (!uses(place(expr->buffer, indices_of(expr)), vars_of(loop).back())) return;
        const Expr offset = offset_of(expr, loop, member.second);
        if (!offset || may_alias(lowering_.function, root(expr->buffer), written)) {
          binding.push_back(offset);
        } else if (expr->buffer->shape.size() > rank) {
          rank = expr->buffer->shape.size();
          leading = offset;
        }
      });
    }
    if (binding.empty()) binding = {leading};
    const bool agree = std::ranges::all_of(binding, [&](const Expr& offset) { return offset == binding[0]; });
    return agree && binding[0] && !is_int(binding[0], 0) ? binding[0] : Expr();
  }

  /// Whether all the loops can name `offset`, and find the same value.
  [[nodiscard]] bool is_steady(const Expr& offset) const {
    const auto first = std::ranges::find_if(block_, [&](const Stmt& stmt) {
      return any_of(Block{stmt}, [&](const Stmt& inner) { return is_member(inner); });
    });
    return !offset->reads_memory &&
           !any_of(Block(first, block_.end()), [&](const Stmt& stmt) { return uses_any(offset, defined_vars(stmt)); });
  }

  [[nodiscard]] bool owns_fragments() const {
    BufferSet foreign = fragments_;
    visit(block_, [&](const Stmt& stmt) {
      const auto* allocation = as<Allocate>(stmt);
      if (allocation != nullptr && !lowering_.plan.fragments.contains(allocation->buffer))
        foreign.erase(allocation->buffer);
    });
    return foreign.empty();
  }

  [[nodiscard]] bool touches_fragments(const Block& block) const {
    return std::ranges::any_of(effects_of(block).touched(),
                               [&](const Buffer& buffer) { return fragments_.contains(buffer); });
  }

  /// Whether the fragments are touched only at each iteration's own element, and by reductions of whole rows.
  [[nodiscard]] bool hides_order(const Block& block) const {
    return std::ranges::all_of(block, [&](const Stmt& stmt) {
      if (is_member(stmt)) {
        const Parallel& loop = *as<Parallel>(stmt);
        return std::ranges::all_of(fragment_accesses(loop.body), [&](const FragmentAccess& access) {
          const Shape shape = tile_shape(access.place->buffer);
          return !fragments_.contains(access.place->buffer) ||
                 (squeezed(shape, shape) == box_ && squeezed(indices_of(access.place), shape) == vars_of(loop));
        });
      }
      if (const auto* reduce = as<Reduce>(stmt); reduce != nullptr && !fragments_.contains(reduce->destination.buffer))
        return !fragments_.contains(reduce->source.buffer) || reduce->axis == column_axis(reduce->source.extents);
      if (!is_control(stmt)) return !touches_fragments({stmt});
      bool hides = !touches_fragments(head_of(stmt));
      for_each_block(stmt, [&](const Block& inner) { hides = hides && hides_order(inner); });
      return hides;
    });
  }

  Block cut_loop(const Stmt& stmt, const Expr& offset) {
    Block parts{part_of(stmt, offset, false), part_of(stmt, offset, true)};
    cuts_.emplace_back(as<Parallel>(parts[0])->vars[0], as<Parallel>(parts[1])->vars[0]);
    return parts;
  }

  [[nodiscard]] Stmt part_of(const Stmt& stmt, const Expr& offset, bool is_edge) const {
    const Parallel& whole = *as<Parallel>(stmt);
    Parallel part = whole;
    for (Var& var : part.vars) var = make_var(var->name, var->dtype);
    const int axis = column_axis(constant_shape(whole).value_or(Shape{}));
    const Var& column = part.vars[axis];
    std::vector<Expr> point = part.vars;
    const Expr head = (0 - substitute(offset, bind_vars(point_, vars_of(part)))) % vector();
    point[axis] = is_edge ? (column + head + body_columns()) % box_.back() : column + head;
    part.extents[axis] = integer(is_edge ? edge_columns() : body_columns(), column->dtype);
    part.body = rewrite_exprs(substitute(whole.body, bind_vars(whole.vars, point)), [&](const Expr& expr) {
      if (expr->op != Op::Place || !fragments_.contains(expr->buffer)) return expr;
      std::vector<Expr> indices = indices_of(expr);
      indices[column_axis(tile_shape(expr->buffer))] = column;
      return place((is_edge ? edges_ : bodies_).at(expr->buffer), indices, mask_of(expr));
    });
    return make_stmt(part, stmt->span);
  }

  /// Each element of the edge joins a vector of the body, so that threads exchange their results only once.
  Block reduce_parts(Reduce reduce, const Span& span) {
    const Buffer source = reduce.source.buffer;
    const DType dtype = reduce.destination.buffer->dtype;
    const Buffer terms = make_body(source->name + "_terms", dtype, source);
    const auto term = [&](const ByBuffer<Buffer>& parts, const std::vector<Expr>& at) {
      return reduce.combiner.prepare(dtype, load(Region::whole(parts.at(source)).at_squeezed(at)));
    };
    const auto copy_body = [&](const std::vector<Expr>& at) {
      return Block{store(Region::whole(terms).at_squeezed(at), term(bodies_, at), span)};
    };
    const auto join_edge = [&](const std::vector<Expr>& at) {
      std::vector<Expr> spread = at;
      spread.back() = at.back() * vector();
      const Expr target = Region::whole(terms).at_squeezed(spread);
      return Block{store(target, reduce.combiner.join(load(target), term(edges_, at)), span)};
    };
    Block result{allocate(terms), for_each_point(Region::whole(terms).squeezed(), copy_body, span),
                 for_each_point(Region::whole(edges_.at(source)).squeezed(), join_edge, span)};
    reduce.source = Region::whole(terms);
    reduce.combiner.magnitudes = false;
    result.push_back(make_stmt(reduce, span));
    return result;
  }

  Lowering& lowering_;
  Cuts& cuts_;
  const Block& block_;
  Shape box_;
  /// Stands for the variables of each loop.
  std::vector<Var> point_;
  /// With the facts inside each.
  std::vector<std::pair<Stmt, Facts>> loops_;
  BufferSet fragments_;
  ByBuffer<Buffer> bodies_;
  ByBuffer<Buffer> edges_;
  int64_t element_bits_ = 32;
};

/// Where the row depends on a loop around it, only that loop's body can be cut.
Block cut_within(Lowering& lowering, Cuts& cuts, Block block, const Facts& facts) {
  std::set<Shape> boxes;
  visit(block, [&](const Stmt& stmt) { boxes.insert(box_of(stmt)); });
  for (const Shape& box : boxes) {
    if (!box.empty() && box.back() >= kFewestVectors) block = RowCutter(lowering, cuts, block, box, facts).run();
  }
  return rewrite_with_facts(block, facts, [&](const Stmt& stmt, const Facts& here) {
    if (!is_control(stmt)) return Block{stmt};
    return Block{map_blocks(
        stmt, [&](const Block& inner) { return cut_within(lowering, cuts, inner, here.inside(stmt, inner)); })};
  });
}

/// A barrier before the body also serves the edge, unless only the edge has turned out to make some access.
void mark_edges(Lowering& lowering, const Cuts& cuts) {
  std::unordered_map<Var, std::pair<BufferSet, BufferSet>, ExprHash> accesses;
  visit(lowering.kernel.body, [&](const Stmt& stmt) {
    const auto* loop = as<Parallel>(stmt);
    if (loop == nullptr) return;
    Effects effects = effects_of(stmt);
    for (BufferSet* set : {&effects.reads, &effects.writes})
      std::erase_if(*set, [](const Buffer& buffer) { return !is_memory(buffer); });
    if (effects.atomics.empty()) accesses[loop->vars[0]] = {effects.reads, effects.writes};
  });
  for (const auto& [body, edge] : cuts) {
    if (accesses.contains(body) && accesses.contains(edge) && accesses.at(body) == accesses.at(edge))
      lowering.plan.edge_loops.insert(edge);
  }
}

}  // namespace

void align_rows(Lowering& lowering) {
  if (!lowering.plan.products.empty() || thread_count_observer(lowering.kernel)) return;
  Cuts cuts;
  lowering.kernel.body = cut_within(lowering, cuts, lowering.kernel.body, lowering.facts());
  if (cuts.empty()) return;
  lowering.kernel = simplify(lowering.function, lowering.kernel);
  mark_edges(lowering, cuts);
}

}  // namespace tw::gpu
