#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "ir/verifier.h"
#include "sim/arithmetic.h"
#include "sim/memory.h"

// A kernel compiled for one launch: a flat list of commands with jumps, whose operands are numbered slots.

namespace tw::sim {

/// The values of one call.
struct Bindings {
  std::unordered_map<Expr, Scalar, ExprHash> scalars;
  std::map<Buffer, Memory, ByCreation> tensors;

  /// Requires: `expr` is an integer over `scalars` alone.
  [[nodiscard]] int64_t value_of(const Expr& expr) const;
};

/// The bytes from a buffer's first element to the end of its last, as an I64.
Expr spanned_bytes(const Buffer& buffer);

/// Names one `Lanes` of a warp. Variables are written lane by lane; temporaries last for one command.
struct Slot {
  enum Bank : uint8_t { Constant, Variable, Temporary };
  Bank bank = Constant;
  uint32_t index = 0;
  bool operator==(const Slot&) const = default;
};
/// One slot for each element of a vector.
using Slots = std::vector<Slot>;

constexpr Slot kTrue{Slot::Constant, 0};
constexpr Slot kThreadIndex{Slot::Variable, 0};
constexpr Slot block_index_slot(size_t axis) { return {Slot::Variable, static_cast<uint32_t>(1 + axis)}; }

/// The bytes of a buffer that is no view.
struct Storage {
  Buffer buffer;
  /// Of an on-chip buffer, in its block's or thread's memory.
  int64_t offset = 0;
  int64_t bytes = 0;
  /// Of a parameter or scratch tensor.
  Memory tensor;
  /// It is laid over an address.
  bool bound = false;
  /// Threads may race on it.
  bool contended = false;
  Origin origin = kUnknownOrigin;
};

struct Dimension {
  Slot index;
  Slot extent;
  Slot stride;
  /// Of a region: where its slice or else its buffer ends.
  Slot end;
};

/// A place, or the corner of a region.
struct Access {
  Buffer buffer;
  size_t storage = 0;
  Format format;
  std::vector<Dimension> dimensions;
  Slot mask = kTrue;
  /// Consecutive elements.
  int count = 1;
  /// Where a buffer laid over an address finds that and its size.
  Slot bound_address;
  Slot bound_bytes;
  /// Of a load.
  Slots fallback;
};

/// One node of an expression. A load fills consecutive slots.
struct Step {
  Operation operation;
  Slot result;
  std::array<Slot, 3> operands;
  /// For `Op::Load` and `Op::Place`, an index into the command's `reads`.
  size_t read = 0;
};

enum class Action : uint8_t {
  /// Copies the operands to the results.
  Assign,
  Jump,
  /// The back edge of a loop that may be waiting for another thread's write.
  JumpAndYield,
  JumpUnless,
  /// Gives each thread its rank among those that arrive, and their number.
  Deal,
  Exit,
  /// The rest run the command's statement.
  Allocate,
  Store,
  Atomic,
  Assert,
  Print,
  Barrier,
  GridBarrier,
  Tile,
  Instruction,
  TensorCopy,
  Wgmma,
};

struct Command {
  Action action = Action::Exit;
  /// They compute what the other fields name.
  std::vector<Step> steps;
  std::vector<Access> reads;

  Slots operands;
  std::vector<Access> places;
  Slots results;
  uint32_t target = 0;
  /// All lanes of a warp run it together.
  bool warp_wide = false;
  /// The threads of the enclosing role or kernel.
  int threads = 0;
  /// The innermost one around it, or null.
  const Role* role = nullptr;
  Stmt stmt;
  /// The statement's, or else the nearest one around it.
  Span span;

  template <class Kind>
  [[nodiscard]] const Kind& kind() const {
    return std::get<Kind>(stmt->kind);
  }
};

struct Program {
  std::vector<Command> commands;
  std::vector<Lanes> constants;
  std::vector<Storage> storages;
  /// For each tensor map, the storage of its tensor.
  std::vector<size_t> mapped_storages;
  uint32_t variables = 0;
  uint32_t temporaries = 0;
  int64_t block_bytes = 0;
  int64_t thread_bytes = 0;
  bool has_wgmma = false;
};

Program compile(const Kernel& kernel, Level level, const Bindings& bindings);

}  // namespace tw::sim
