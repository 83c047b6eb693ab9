#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/buffer.h"
#include "ir/machine.h"
#include "ir/npu.h"

// A kernel means what it would mean if all its threads ran one statement at a time, in step: each statement sees all
// that earlier ones wrote. Once lowered to threads, that no longer holds, and barriers and waits are explicit.

namespace tw {

struct StmtNode;
using Stmt = std::shared_ptr<const StmtNode>;
/// A variable or buffer that a statement defines lasts to the end of its block. Separate scopes may define the same
/// one.
using Block = std::vector<Stmt>;

/// Brings an on-chip buffer into scope, with undefined contents.
struct Allocate {
  Buffer buffer;
};

/// Lays a global buffer over an address (U64). Defines `sizes`, the variables in its shape and strides, as `values`.
struct Bind {
  Buffer buffer;
  Expr address;
  std::vector<Var> sizes;
  std::vector<Expr> values;
};

/// A snapshot.
struct Let {
  Var var;
  Expr value;
};

/// The value has the buffer's type.
struct Store {
  Expr place;
  Expr value;
};

enum class MemoryOrder : uint8_t { Relaxed, Acquire, Release, AcquireRelease, Sequential };

struct Atomic {
  /// `Add`, `Min`, `Max`, `BitAnd`, `BitOr` or `BitXor`.
  Op op = Op::Add;
  Expr place;
  Expr value;
  MemoryOrder order = MemoryOrder::Relaxed;
  /// If not null, defined as the old value, or as zero where the place is masked off.
  Var previous;
};

/// Evaluates an extern call for its effects.
struct Evaluate {
  Expr value;
};

struct If {
  Expr condition;
  Block then;
  Block otherwise;
};

enum class LoopKind : uint8_t {
  Serial,
  Unrolled,
  Vectorized,
  Pipelined,
  /// A thread's unrolled share of a parallel loop or tile operation. No barrier is needed inside it.
  Share,
};

/// `var` runs from `begin` up to `end` by one. The bounds are read once. Every kind has a serial loop's meaning.
struct For {
  Var var;
  Expr begin;
  Expr end;
  Block body;
  LoopKind kind = LoopKind::Serial;
  /// The depth that the user asked of a pipelined loop.
  int stages = 0;
};

struct While {
  Expr condition;
  Block body;
};

struct Break {};
struct Continue {};

/// Stops the kernel with `message` if the condition is false.
struct Assert {
  Expr condition;
  std::string message;
};

/// Each executing thread prints one line: `pieces` with the values between them, so there is one piece more than
/// values.
struct Print {
  std::vector<std::string> pieces;
  std::vector<Expr> values;
};

/// Waits for the threads of the enclosing role or kernel, or, if `id` is not null, for `count` threads on that barrier.
struct Barrier {
  Expr id;
  Expr count;
};

/// A barrier's id is below this.
constexpr int kBarrierIds = 16;

struct GridBarrier {};

/// Only threads `first` to `first + count - 1` run the body. Layouts and barriers inside it are relative to them.
/// Roles that follow each other run side by side.
struct Role {
  std::string name;
  int first = 0;
  int count = 0;
  /// Registers for each thread (`setmaxnreg`), or 0 to keep the launch's.
  int registers = 0;
  Block body;
};

/// Only the block's NPU cores of that kind run the body.
struct OnCore {
  Core core = Core::Vector;
  Block body;
};

/// Each point of the box runs the body once, in no fixed order, on some thread. The body holds no tile operation,
/// barrier, pipelined loop or parallel loop, and no `Break` or `Continue` of a loop outside it.
struct Parallel {
  std::vector<Var> vars;
  std::vector<Expr> extents;
  Block body;
};

/// The squeezed extents are equal. Converts; a source element that does not exist reads as `fallback`, which has the
/// source's type. Where the regions overlap, all reads come before all writes.
struct Copy {
  Region source;
  Region destination;
  Expr fallback;

  /// The sides of a copy between global memory and a tile, whichever way it goes.
  [[nodiscard]] const Region& global_side() const {
    return source.buffer->scope == Scope::Global ? source : destination;
  }
  [[nodiscard]] const Region& tile_side() const { return source.buffer->scope == Scope::Global ? destination : source; }
};

/// Starts a copy between global and shared memory, and does not wait. It may also end at once, as it does on targets
/// without such an engine.
struct AsyncCopy {
  enum class Engine : uint8_t {
    /// A load, as one group that `Opcode::CpAsyncWait` retires.
    CpAsync,
    /// The first executing thread starts it. A store is one group that `Opcode::BulkWait` retires.
    Tma,
  };

  Copy copy;
  Engine engine = Engine::Tma;
  /// Set for a TMA load: the mbarrier whose phase it holds open until it has landed.
  Expr barrier;
  /// All blocks of the cluster run this same load, so each may fetch a part for all.
  bool multicast = false;
};

/// The value has the buffer's type.
struct Fill {
  Region destination;
  Expr value;
};

/// c = (clear ? 0 : c) + a b. The last two dimensions of each region are the matrix, and any others have extent 1.
/// `a` is m by k (k by m if transposed); `b` is k by n (n by k if transposed). All three lie inside on-chip buffers.
struct Gemm {
  Region a;
  Region b;
  Region c;
  bool transpose_a = false;
  bool transpose_b = false;
  Expr clear;
  /// This only issues and commits one batch, which a later `Opcode::WgmmaWait` retires.
  bool asynchronous = false;
  /// If set, `a` holds only half of each group of `sparse_group()` elements along k, and the rest are zero. This region
  /// of integers has a row for each of the m (a column if transposed), with four bits for each group, lowest first.
  /// They are the two ascending positions, of two bits each, that are kept; a 32-bit element takes two positions.
  std::optional<Region> metadata;
  bool transpose_metadata = false;

  [[nodiscard]] int64_t m() const { return c.extents[c.extents.size() - 2]; }
  [[nodiscard]] int64_t n() const { return c.extents.back(); }
  [[nodiscard]] int64_t k() const { return a.extents[a.extents.size() - (transpose_a ? 2 : 1)] * (metadata ? 2 : 1); }
  [[nodiscard]] int64_t sparse_group() const { return bits(a.buffer->dtype) == 32 ? 2 : 4; }
  /// How much of k one element of the metadata describes, or 0 if there is none.
  [[nodiscard]] int64_t metadata_span() const {
    return metadata ? bits(metadata->buffer->dtype) / 4 * sparse_group() : 0;
  }
};

/// How reductions and scans join elements, once those are converted to the destination's type.
struct Combiner {
  /// `Add`, `Min`, `Max`, `BitAnd`, `BitOr` or `BitXor`.
  Op op = Op::Add;
  /// Join the elements' magnitudes.
  bool magnitudes = false;
  bool propagate_nan = false;

  [[nodiscard]] Expr identity(DType dtype) const;
  /// A source element, ready to be joined.
  [[nodiscard]] Expr prepare(DType dtype, const Expr& element) const;
  [[nodiscard]] Expr join(const Expr& a, const Expr& b) const;
};

/// `axis` is a dimension of the source. Without it, the source's squeezed extents equal the destination's.
/// Unless `clear`, the old value is joined in once. Both regions lie inside on-chip buffers.
struct Reduce {
  Region source;
  Region destination;
  int axis = 0;
  Combiner combiner;
  bool clear = true;
};

/// An inclusive scan along the source's dimension `axis`. The squeezed extents are equal; it may run in place.
struct Scan {
  Region source;
  Region destination;
  int axis = 0;
  Combiner combiner;
  bool reverse = false;
};

using StmtKind = std::variant<Allocate, Bind, Let, Store, Atomic, Evaluate, If, For, While, Break, Continue, Assert,
                              Print, Barrier, GridBarrier, Role, Parallel, Copy, AsyncCopy, Fill, Gemm, Reduce, Scan,
                              Instruction, TensorCopy, Wgmma, OnCore, Signal, PipeCall>;

struct StmtNode {
  StmtKind kind;
  Span span;
};

Stmt make_stmt(StmtKind kind, Span span = {});

/// The statement as a `Kind`, or null.
template <class Kind>
const Kind* as(const Stmt& stmt) {
  return std::get_if<Kind>(&stmt->kind);
}

/// A `For` or a `While`.
bool is_loop(const Stmt& stmt);

/// An `If` with one side. It stays even if the condition is constant, so it can also serve as a scope.
Stmt when(const Expr& condition, Block body, const Span& span = {});
/// An `If`, or only the side that a constant condition takes.
Block branch_on(const Expr& condition, Block then, Block otherwise = {}, const Span& span = {});

void append(Block& block, const Block& more);

}  // namespace tw
