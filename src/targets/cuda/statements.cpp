#include "targets/cuda/statements.h"

#include <algorithm>
#include <span>
#include <utility>

#include "ir/walk.h"
#include "support/error.h"
#include "targets/cuda/atomics.h"
#include "targets/cuda/barriers.h"
#include "targets/cuda/expressions.h"
#include "targets/cuda/instructions.h"
#include "targets/cuda/matrices.h"
#include "targets/cuda/memory.h"
#include "targets/cuda/vectors.h"
#include "targets/cxx/control.h"
#include "targets/gpu/print_call.h"
#include "targets/gpu/threads.h"

namespace tw::cuda {
namespace {

/// How many statements from the start are roles that share no thread.
size_t count_disjoint_roles(std::span<const Stmt> stmts) {
  size_t count = 0;
  for (; count < stmts.size() && as<Role>(stmts[count]) != nullptr; ++count) {
    const Role& role = *as<Role>(stmts[count]);
    const auto overlaps = [&](const Stmt& stmt) {
      const Role& other = *as<Role>(stmt);
      return role.first < other.first + other.count && other.first < role.first + role.count;
    };
    if (std::any_of(stmts.begin(), stmts.begin() + static_cast<ptrdiff_t>(count), overlaps)) break;
  }
  return count;
}

/// Whether the block starts with a statement that is meant to run under products, and then a wait for those.
bool works_then_waits(std::span<const Stmt> block) {
  const auto* next = block.size() > 1 ? as<Instruction>(block[1]) : nullptr;
  return next != nullptr && next->opcode == Opcode::WgmmaWait && as<Instruction>(block[0]) == nullptr &&
         !holds<Wgmma>(Block{block[0]});
}

class Statements {
 public:
  explicit Statements(Writer& writer) : out_(writer), barriers_(writer), team_{0, writer.kernel.threads} {}

  void write_block(std::span<const Stmt> block) {
    while (!block.empty()) {
      const size_t roles = count_disjoint_roles(block);
      if (roles == 0) {
        write_statement(block[0]);
        if (works_then_waits(block)) end_basic_block();
      } else {
        write_roles(block.first(roles));
      }
      block = block.subspan(std::max<size_t>(roles, 1));
    }
  }

 private:
  std::string text(const Expr& expr) { return print(out_, expr).text; }

  /// ptxas moves a wait for wgmma to the top of its basic block, ahead of the work that the products should hide. It
  /// cannot tell that this loop runs once: a kernel with wgmma always has shared memory.
  void end_basic_block() {
    out_.line(R"(asm volatile("{{ .reg .pred p; .reg .b32 r; mov.b32 r, %dynamic_smem_size; setp.eq.b32 p, r, 0;")");
    out_.line(R"(             " again: bar.warp.sync -1; @p bra.uni again; }}" ::: "memory");)");
  }

  void write_statement(const Stmt& original) {
    const auto with_locals = [&](const Expr& expr) { return substitute(expr, out_.vector_vars); };
    const Stmt stmt = out_.vector_vars.empty() ? original : map_exprs(original, with_locals);
    if (stmt->span) out_.span = stmt->span;
    std::visit([&](const auto& kind) { this->write(stmt, kind); }, stmt->kind);
    out_.facts.step_over(original);
  }

  void write_nested(const Stmt& stmt, const Block& block) {
    cxx::nested(stmt, block, out_.facts, out_.depth, [&] { write_block(block); });
  }

  Expr membership(const Role& role) {
    const int end = role.first + role.count;
    const Expr warp = role.first % gpu::kWarp == 0 && end % gpu::kWarp == 0 ? warp_index(out_) : Expr();
    const Expr& index = warp ? warp : out_.kernel.thread;
    const int unit = warp ? gpu::kWarp : 1;
    return both(role.first > team_.first ? le(role.first / unit, index) : boolean(true),
                end < team_.first + team_.count ? lt(index, end / unit) : boolean(true));
  }

  void write_register_change(const Role& role) {
    if (role.registers == 0 || !out_.unit.device().is_hopper()) return;
    const int resident_threads = out_.kernel.threads * out_.kernel.launch.blocks_per_multiprocessor;
    const int at_launch = std::min(gpu::kRegisterFile / resident_threads / 8 * 8, 256);
    ++out_.depth;
    out_.ptx(
        fmt::format("setmaxnreg.{}.sync.aligned.u32 {}", role.registers > at_launch ? "inc" : "dec", role.registers));
    --out_.depth;
  }

  /// One chain of branches tells the assembler that no thread runs two of the roles, so they may share registers.
  void write_roles(std::span<const Stmt> roles) {
    int covered = 0;
    for (const Stmt& stmt : roles) {
      const Role& role = *as<Role>(stmt);
      ensure(role.first >= team_.first && role.first + role.count <= team_.first + team_.count,
             "a role outside its team");
      const std::string_view start = covered == 0 ? "" : "} else ";
      covered += role.count;
      const std::string test = covered == team_.count ? "" : fmt::format("if ({}) ", text(membership(role)));
      out_.line("{}{}{{  // {}", start, test, string_literal(role.name));
      write_register_change(role);
      const Team outer = std::exchange(team_, {role.first, role.count});
      write_nested(stmt, role.body);
      team_ = outer;
    }
    out_.line("}}");
  }

  void write(const Stmt& /*stmt*/, const Allocate& s) {
    if (s.buffer->scope == Scope::Local) declare_local(out_, s.buffer);
  }

  void write(const Stmt& /*stmt*/, const Bind& s) {
    for (size_t i = 0; i < s.sizes.size(); ++i) write_let(out_, s.sizes[i], s.values[i]);
    out_.line("{0}* const {1} = ({0}*){2};", c_type(s.buffer->dtype), out_.names.of(s.buffer),
              print(out_, s.address).as(Binding::Unary));
  }

  void write(const Stmt& /*stmt*/, const Let& s) { write_let(out_, s.var, s.value); }
  void write(const Stmt& /*stmt*/, const Store& s) { write_store(out_, s.place, s.value); }
  void write(const Stmt& /*stmt*/, const Atomic& s) { write_atomic(out_, s); }

  void write(const Stmt& /*stmt*/, const Evaluate& s) {
    out_.statement(s.value->op == Op::Extern ? extern_call(out_, s.value) : call("void", {print(out_, s.value)}));
  }

  void write(const Stmt& stmt, const If& s) {
    cxx::write_if(out_, s, text(s.condition), [&](const Block& body) { write_nested(stmt, body); });
  }

  void write(const Stmt& stmt, const For& s) {
    const std::string head =
        cxx::for_head(s, s.end->reads_memory, out_.names, [&](const Expr& bound) { return print(out_, bound); });
    if (s.kind == LoopKind::Pipelined) {
      out_.line("#pragma unroll 1");
    } else if (s.kind != LoopKind::Serial) {
      out_.line("#pragma unroll");
    }
    out_.line("{} {{", head);
    write_nested(stmt, s.body);
    out_.line("}}");
  }

  void write(const Stmt& stmt, const While& s) {
    // The CUDA compiler hoists no load out of a loop that holds a barrier.
    const auto is_barrier = [](const Stmt& inner) { return as<Barrier>(inner) != nullptr; };
    const bool outer = std::exchange(out_.polling, std::none_of(s.body.begin(), s.body.end(), is_barrier));
    // Each copy of the body would keep its test, so unrolling only costs time to compile.
    out_.line("#pragma unroll 1");
    out_.line("while ({}) {{", text(s.condition));
    write_nested(stmt, s.body);
    out_.line("}}");
    out_.polling = outer;
  }

  void write(const Stmt& /*stmt*/, const Break& /*unused*/) { out_.line("break;"); }
  void write(const Stmt& /*stmt*/, const Continue& /*unused*/) { out_.line("continue;"); }

  void write(const Stmt& stmt, const Assert& s) {
    const Span& span = stmt->span;
    out_.guarded(negation(s.condition), [&] {
      out_.line("__assertfail({}, {}, {}, {}, 1);", string_literal(s.message), string_literal(span ? span->file : ""),
                span ? span->line : 0, string_literal(out_.function.name));
    });
  }

  void write(const Stmt& /*stmt*/, const Print& s) {
    const gpu::PrintCall line = gpu::print_call(s, out_.span);
    std::vector<Code> args = {{string_literal(line.format)}};
    for (const Expr& value : line.values) args.push_back(print(out_, value));
    out_.statement(call("printf", args));
  }

  void write(const Stmt& /*stmt*/, const Barrier& s) { barriers_.write(team_, s); }
  void write(const Stmt& /*stmt*/, const GridBarrier& /*unused*/) { barriers_.write_grid_barrier(team_); }
  void write(const Stmt& /*stmt*/, const Instruction& s) { write_instruction(out_, s); }
  void write(const Stmt& /*stmt*/, const TensorCopy& s) { write_tensor_copy(out_, s); }
  void write(const Stmt& /*stmt*/, const Wgmma& s) { write_wgmma(out_, s); }

  template <class Kind>
  void write(const Stmt& /*stmt*/, const Kind& /*unused*/) {
    internal_error("a tile operation or parallel loop has reached the CUDA emitter");
  }

  Writer& out_;
  Barriers barriers_;
  Team team_;
};

}  // namespace

void write_body(Writer& writer) { Statements(writer).write_block(writer.kernel.body); }

}  // namespace tw::cuda
