#include "targets/ascend/sync/coverage.h"

#include <algorithm>
#include <span>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "ir/walk.h"
#include "targets/ascend/calls.h"

namespace tw::ascend {
namespace {

/// Elements of a tile, or of a view of it: from `start`, by so many steps along each axis.
struct Lattice {
  struct Axis {
    int64_t count = 1;
    int64_t stride = 1;
  };

  DType dtype = DType::F32;
  int64_t start = 0;
  std::vector<Axis> axes;
};

/// Holds every element that the box may have inside its buffer.
Lattice hull_of(const Buffer& buffer, const std::vector<Expr>& corner, const std::vector<int64_t>& extents,
                const Facts& facts) {
  const std::vector<int64_t> shape = tile_shape(buffer);
  Lattice hull{buffer->dtype, 0, {}};
  for (size_t d = 0; d < shape.size(); ++d) {
    const Interval range = facts.range(corner[d]);
    const int64_t low = std::clamp<int64_t>(range.low, 0, shape[d]);
    const int64_t end = std::min(std::min(range.high, shape[d]) + extents[d], shape[d]);
    const int64_t stride = as_int(buffer->strides[d]).value_or(0);
    hull.start += low * stride;
    hull.axes.push_back({end - low, stride});
  }
  return hull;
}

/// Exactly what the loop's points store at `place`, if that is plain to see.
std::optional<Lattice> points_of(const Parallel& loop, const Expr& place) {
  if (!is_true(mask_of(place))) return std::nullopt;
  Expr offset = integer(0);
  for (size_t d = 0; d < place->buffer->shape.size(); ++d) offset = offset + place->args[d] * place->buffer->strides[d];
  Lattice points{place->buffer->dtype, 0, {}};
  for (size_t v = 0; v < loop.vars.size(); ++v) {
    const std::optional<Affine> affine = affine_in(offset, loop.vars[v]);
    if (!affine || !as_int(loop.extents[v])) return std::nullopt;
    points.axes.push_back({*as_int(loop.extents[v]), affine->coefficient});
    offset = affine->base;
  }
  if (!as_int(offset)) return std::nullopt;
  points.start = *as_int(offset);
  return points;
}

class Coverage {
 public:
  explicit Coverage(const Buffer& tile) : tile_(tile), written_(footprint(tile)) {}

  bool walk(const Block& block, Facts facts) {
    for (const Stmt& stmt : block) {
      if (const auto* allocation = as<Allocate>(stmt); allocation != nullptr && allocation->buffer == tile_)
        return true;
      if (effects_of(stmt).touches(tile_) && !step(stmt, facts)) return false;
      facts.step_over(stmt);
    }
    return true;
  }

 private:
  bool step(const Stmt& stmt, const Facts& facts) {
    if (!has_inputs(stmt, facts)) return false;
    // A block that may be skipped counts only for itself, but what both branches write is written.
    std::vector<Coverage> inner;
    bool is_covered = true;
    for_each_block(stmt, [&](const Block& block) {
      is_covered = is_covered && inner.emplace_back(*this).walk(block, facts.inside(stmt, block));
    });
    if (!is_covered) return false;
    if (as<If>(stmt) != nullptr) {
      for (size_t at = 0; at < written_.size(); ++at) written_[at] = inner[0].written_[at] & inner[1].written_[at];
    } else if (const auto* loop = as<Parallel>(stmt)) {
      for (const Stmt& point : loop->body) {
        const auto* store = as<Store>(point);
        if (store == nullptr || root(store->place->buffer) != tile_) continue;
        if (const std::optional<Lattice> points = points_of(*loop, store->place)) write(*points);
      }
    } else if (const Region* output = output_of(stmt); output != nullptr && root(output->buffer) == tile_) {
      const auto is_known = [](const Expr& index) { return as_int(index).has_value(); };
      bool is_exact = std::ranges::all_of(output->corner, is_known);
      for (size_t d = 0; is_exact && d < output->ends.size(); ++d) {
        is_exact = !output->ends[d] || facts.proves(le(output->corner[d] + output->extents[d], output->ends[d]));
      }
      if (is_exact) write(hull_of(output->buffer, output->corner, output->extents, facts));
    }
    return true;
  }

  /// The region that the statement overwrites without reading it.
  static const Region* output_of(const Stmt& stmt) {
    if (const auto* copy = as<Copy>(stmt)) return &copy->destination;
    if (const auto* fill = as<Fill>(stmt)) return &fill->destination;
    if (const auto* scan = as<Scan>(stmt)) return &scan->destination;
    if (const auto* reduce = as<Reduce>(stmt); reduce != nullptr && reduce->clear) return &reduce->destination;
    if (const auto* gemm = as<Gemm>(stmt); gemm != nullptr && is_true(gemm->clear)) return &gemm->c;
    return nullptr;
  }

  bool has_inputs(const Stmt& stmt, const Facts& facts) {
    bool has_all = true;
    const auto read = [&](const Buffer& buffer, const std::vector<Expr>& corner, const std::vector<int64_t>& extents) {
      if (root(buffer) != tile_) return;
      for_each_run(hull_of(buffer, corner, extents, facts),
                   [&](std::span<uint8_t> run) { has_all = has_all && std::ranges::count(run, 0) == 0; });
    };
    const auto read_element = [&](const Expr& place) {
      read(place->buffer, indices_of(place), std::vector<int64_t>(place->buffer->shape.size(), 1));
    };
    for_each_region(stmt, [&](const Region& region) {
      if (&region != output_of(stmt)) read(region.buffer, region.corner, region.extents);
    });
    for_each_expr(stmt, [&](const Expr& whole) {
      visit(whole, [&](const Expr& expr) {
        if (expr->op == Op::Load) read_element(expr->args[0]);
      });
    });
    if (const auto* atomic = as<Atomic>(stmt)) read_element(atomic->place);
    return has_all;
  }

  void write(const Lattice& lattice) {
    for_each_run(lattice, [](std::span<uint8_t> run) { std::ranges::fill(run, 1); });
  }

  void for_each_run(Lattice lattice, const std::function<void(std::span<uint8_t>)>& action) {
    if (lattice.axes.empty()) lattice.axes.emplace_back();
    const Lattice::Axis outer = lattice.axes.front();
    if (lattice.axes.size() == 1 && outer.stride == 1) {
      const auto clamped = [&](int64_t element) {
        return written_.begin() + std::clamp<int64_t>(element * bytes(lattice.dtype), 0, std::ssize(written_));
      };
      if (outer.count > 0) action({clamped(lattice.start), clamped(lattice.start + outer.count)});
      return;
    }
    lattice.axes.erase(lattice.axes.begin());
    for (int64_t step = 0; step < outer.count; ++step, lattice.start += outer.stride) for_each_run(lattice, action);
  }

  Buffer tile_;
  /// For each byte.
  std::vector<uint8_t> written_;
};

}  // namespace

bool writes_before_reading(const Block& block, const Buffer& tile, const Facts& facts) {
  return Coverage(tile).walk(block, facts);
}

}  // namespace tw::ascend
