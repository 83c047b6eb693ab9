#include "targets/ascend/cores/hand_over.h"

#include <utility>

#include "ir/walk.h"
#include "support/error.h"
#include "targets/ascend/calls.h"
#include "targets/ascend/cube/moves.h"
#include "targets/ascend/grid.h"

namespace tw::ascend {
namespace {

class Updater {
 public:
  Updater(const Buffer& tile, const StmtSet& readers, const std::function<Block(const Span&)>& update)
      : tile_(root(tile)), readers_(readers), update_(update) {}

  [[nodiscard]] Block run(const Block& block, bool is_stale) const {
    Block result;
    for (const Stmt& stmt : block) {
      const bool reads = any_of({stmt}, [&](const Stmt& inner) { return readers_.contains(inner); });
      const bool writes = effects_of(stmt).writes.contains(tile_) || any_of({stmt}, [&](const Stmt& inner) {
                            return as<Allocate>(inner) != nullptr && as<Allocate>(inner)->buffer == tile_;
                          });
      if (reads && writes && !readers_.contains(stmt)) {
        result.push_back(map_blocks(stmt, [&](const Block& body) { return run(body, true); }));
      } else {
        if (reads && std::exchange(is_stale, false)) append(result, update_(stmt->span));
        result.push_back(stmt);
      }
      is_stale |= writes;
    }
    return result;
  }

 private:
  const Buffer& tile_;
  const StmtSet& readers_;
  const std::function<Block(const Span&)>& update_;
};

}  // namespace

Workspace::Workspace(const Buffer& tile, DType dtype, const Span& span, const Kernel& kernel, const Job& job) {
  if (first_flag_between_kinds(kernel.body)) {
    refuse(
        span,
        "'{}' passes between the cube core and the vector cores, which share only global memory; a kernel with cross "
        "flags of its own must pass it through a workspace itself",
        tile->name);
  }
  // A small grid may run at once even on more cores than the target names.
  const int64_t blocks = most_blocks(kernel, job.function);
  const int64_t seats = blocks <= kMostCores ? std::max<int64_t>(blocks, 1) : job.device.cores;
  std::vector<Expr> shape = tile->shape;
  shape.insert(shape.begin(), integer(seats));
  tensor = make_buffer(tile->name + "_workspace", dtype, Scope::Global, std::move(shape), tile->span);
  seat = seat_of_block(kernel, seats);
  job.function.scratch.push_back(tensor);
  job.context.note(span, "cores", fmt::format("'{}' changes cores through a workspace in global memory", tile->name));
}

Region Workspace::under(Region region) const {
  region.buffer = tensor;
  region.corner.insert(region.corner.begin(), seat);
  region.extents.insert(region.extents.begin(), 1);
  region.ends.insert(region.ends.begin(), Expr());
  return region;
}

Buffer twin_in(Bank bank, const Buffer& tile) {
  return make_tile_in(bank, tile->name, tile->dtype, tile_shape(tile), tile->span);
}

Block allocate_beside(const Block& body, const Buffer& tile, const Buffer& twin) {
  return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* allocation = as<Allocate>(stmt);
    if (allocation == nullptr || allocation->buffer != root(tile)) return std::nullopt;
    return Block{make_stmt(Allocate{twin}, stmt->span), stmt};
  });
}

Block pass_through(const Workspace& workspace, const Region& from, const Buffer& to, const Span& span) {
  Region target = from;
  target.buffer = to;
  return {make_stmt(Copy{from, workspace.under(from), {}}, span),
          make_stmt(Copy{workspace.under(from), target, {}}, span)};
}

Block for_each_matrix(const Buffer& tile, const Span& span, const std::function<Block(const Region&)>& body) {
  Region matrix = Region::whole(tile);
  const size_t leading = matrix.extents.size() - 2;
  for (size_t d = 0; d < leading; ++d) {
    matrix.corner[d] = make_var("matrix");
    matrix.extents[d] = 1;
  }
  Block result = body(matrix);
  for (size_t d = leading; d-- > 0;) {
    result = {make_stmt(For{matrix.corner[d], integer(0), tile->shape[d], std::move(result)}, span)};
  }
  return result;
}

Block update_before(const Block& body, const Buffer& tile, const StmtSet& readers,
                    const std::function<Block(const Span&)>& update) {
  return Updater(tile, readers, update).run(body, true);
}

Block replace(const Block& body, const StmtSet& chosen, const std::function<Block(const Stmt&)>& replacement) {
  Block result;
  for (const Stmt& stmt : body) {
    const Stmt rebuilt = map_blocks(stmt, [&](const Block& inner) { return replace(inner, chosen, replacement); });
    append(result, chosen.contains(stmt) ? replacement(rebuilt) : Block{rebuilt});
  }
  return result;
}

bool is_cube_step(const Step& step, const Buffer& tile, Bank bank) {
  if (step.scope) return step.scope == Core::Cube;
  const auto bank_of = [&](const Buffer& buffer) { return buffer == tile ? bank : Bank::Any; };
  return cube_obstacle(step.stmt, step.facts, bank_of).empty();
}

bool vector_cores_differ(const Kernel& kernel) { return kernel.vector_core && uses(kernel.body, kernel.vector_core); }

}  // namespace tw::ascend
