#include "frontend/npu/cores.h"

#include <algorithm>
#include <cctype>

#include "frontend/buffers.h"
#include "frontend/scalars.h"

namespace tw::frontend {
namespace {

constexpr int kPipeFlags = 8;

std::optional<Core> enclosing_core(Builder& builder) {
  for (const OpenScope& scope : builder.scopes()) {
    if (scope.is<OnCore>()) return std::get<OnCore>(*scope.header).core;
  }
  return std::nullopt;
}

Pipe read_pipe(Builder& builder, std::string_view what, const std::string& name) {
  std::string upper = name;
  std::ranges::transform(upper, upper.begin(), [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
  for (int code = 0; code <= static_cast<int>(Pipe::All); ++code) {
    if (name_of(static_cast<Pipe>(code)) == upper) return static_cast<Pipe>(code);
  }
  builder.fail("{}: there is no pipe '{}'; the pipes are S, V, MTE1, MTE2, MTE3, M and FIX", what, name);
}

Expr read_flag(Builder& builder, std::string_view what, const Value& value, int flags) {
  require_whole_block(builder, what);
  const Expr id = read_index(builder, value, "a flag's id");
  if (const Interval range = builder.facts().range(id); range.high < 0 || range.low >= flags) {
    builder.fail("{}: the id must be from 0 to {}, but got {}", what, flags - 1,
                 range.high < 0 ? range.high : range.low);
  }
  return cast(DType::I32, id);
}

}  // namespace

Values begin_npu_launch(Builder& builder, const Values& grid, const std::optional<Value>& threads, const Names& names) {
  if (grid.size() != 1) builder.fail("with is_npu=True, T.Kernel takes one grid size, but got {}", grid.size());
  // A core runs scalar code once, as one thread does.
  const Values one_thread = {integer_literal(1)};
  if (threads) {
    if (const int64_t cores = read_constant(builder, *threads, "`threads`"); cores < 1 || cores > kVectorCores) {
      builder.fail("with is_npu=True, `threads` counts vector cores, so it is 1 or 2, but got {}", cores);
    }
    return begin_launch(builder, grid, one_thread, names);
  }
  const bool named = names.size() == 2;
  const Var vector_core = make_var(named && names[1] != "_" ? names[1] : "vector_core");
  Values indices = begin_launch(builder, grid, one_thread, named ? Names{names[0]} : Names{}, vector_core);
  indices.push_back(pure_value(vector_core));
  return indices;
}

void begin_on_core(Builder& builder, const std::string& name) {
  require_whole_block(builder, "T.Scope");
  if (name != "C" && name != "V") {
    builder.fail(R"(T.Scope takes "C" for the cube core or "V" for the vector cores, but got '{}')", name);
  }
  const Core core = name == "C" ? Core::Cube : Core::Vector;
  if (enclosing_core(builder).value_or(core) != core) {
    builder.fail(R"(T.Scope("{}") is inside the other core's scope, so nothing would run it)", name);
  }
  builder.open(OnCore{core, {}});
}

void check_flag(Builder& builder, const std::string& what, const std::string& from, const std::string& to,
                const Value& id) {
  read_flag(builder, what, id, kPipeFlags);
  const Pipe first = read_pipe(builder, what, from);
  const Pipe second = read_pipe(builder, what, to);
  if (first == Pipe::All || second == Pipe::All) builder.fail("{} joins two single pipes; use T.barrier_all", what);
}

void check_pipe_barrier(Builder& builder, const std::string& what, const std::string& pipe) {
  require_whole_block(builder, what);
  read_pipe(builder, what, pipe);
}

void check_address(Builder& builder, const Selection& tile, const Value& address) {
  builder.launch("T.annotate_address");
  if (tile.buffer->scope == Scope::Global) {
    builder.fail("T.annotate_address places tiles, but '{}' is {}", tile.buffer->name, kind_text(tile.buffer));
  }
  if (const int64_t offset = read_constant(builder, address, "a tile's address"); offset < 0) {
    builder.fail("T.annotate_address: the address of '{}' cannot be negative, but got {}", tile.buffer->name, offset);
  }
}

void set_cross_flag(Builder& builder, const std::string& pipe, const Value& id, int mode) {
  constexpr std::string_view kWhat = "T.set_cross_flag";
  const Signal signal{.kind = Signal::Kind::SetCross,
                      .from = read_pipe(builder, kWhat, pipe),
                      .id = read_flag(builder, kWhat, id, kCrossFlags),
                      .mode = mode};
  if (signal.from == Pipe::Scalar || signal.from == Pipe::All) {
    builder.fail("{} cannot follow the pipe {}; name the pipe that wrote the data, such as FIX or MTE3", kWhat, pipe);
  }
  if (mode < 0 || mode > 2) builder.fail("{}: mode must be 0, 1 or 2, but got {}", kWhat, mode);
  if (mode == 1 && enclosing_core(builder) == Core::Cube) {
    builder.fail("{}: mode 1 joins the two vector cores, so the cube core cannot use it", kWhat);
  }
  builder.emit(signal);
}

void wait_cross_flag(Builder& builder, const Value& id) {
  builder.emit(Signal{.kind = Signal::Kind::WaitCross, .id = read_flag(builder, "T.wait_cross_flag", id, kCrossFlags)});
}

}  // namespace tw::frontend
