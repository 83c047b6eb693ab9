#pragma once

#include <unordered_set>

#include "targets/ascend/cores/survey.h"

// The parts of `assign_banks`.

namespace tw::ascend {

using StmtSet = std::unordered_set<Stmt>;

/// A tile's stand-in in global memory, of which each running block has its own.
struct Workspace {
  Buffer tensor;
  Expr seat;

  /// `tile` gives the shape and the name. Refuses a program whose own flags decide its order, which is then not the
  /// order of the text.
  Workspace(const Buffer& tile, DType dtype, const Span& span, const Kernel& kernel, const Job& job);

  /// The part that lines up with a region of the tile.
  [[nodiscard]] Region under(Region region) const;
};

/// A tile of the same shape and type, and no view, in the bank.
Buffer twin_in(Bank bank, const Buffer& tile);
/// Allocates `twin` wherever the tile's owner is.
Block allocate_beside(const Block& body, const Buffer& tile, const Buffer& twin);
/// Copies a region of one tile to the same region of another, on the other kind of core.
Block pass_through(const Workspace& workspace, const Region& from, const Buffer& to, const Span& span);
/// Calls `body` for each matrix of the tile.
Block for_each_matrix(const Buffer& tile, const Span& span, const std::function<Block(const Region&)>& body);

/// Runs `update` before the `readers` whenever `tile` may have been written since, outside as many loops as possible.
Block update_before(const Block& body, const Buffer& tile, const StmtSet& readers,
                    const std::function<Block(const Span&)>& update);
/// Replaces the chosen statements.
Block replace(const Block& body, const StmtSet& chosen, const std::function<Block(const Stmt&)>& replacement);

/// Whether the cube core runs the step if `tile` is in the bank.
bool is_cube_step(const Step& step, const Buffer& tile, Bank bank);
/// Whether the two vector cores may hold different things in one tile.
bool vector_cores_differ(const Kernel& kernel);

/// Puts an operand of products in L1.
[[nodiscard]] Block place_operand(const Buffer& tile, const Kernel& kernel, const Job& job);
/// Puts an accumulator of products in L0C.
[[nodiscard]] Block place_accumulator(const Buffer& tile, const Kernel& kernel, const Job& job);
/// Allocates each accumulator inside the loops that carry no value in it, so that others can take its place in L0C.
[[nodiscard]] Block shorten_lives_of_sums(const Block& body, const Facts& facts);

}  // namespace tw::ascend
