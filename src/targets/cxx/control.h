#pragma once

#include <utility>

#include "analysis/facts.h"
#include "targets/cxx/code.h"
#include "targets/cxx/lines.h"
#include "targets/cxx/names.h"

// Branches and loops.

namespace tw::cxx {

/// Calls `write()` one level deeper, with the facts that hold in `block`, which is a body of `stmt`.
template <class Write>
void nested(const Stmt& stmt, const Block& block, Facts& facts, size_t& depth, const Write& write) {
  Facts outer = std::exchange(facts, facts.inside(stmt, block));
  ++depth;
  write();
  --depth;
  facts = std::move(outer);
}

/// `write_nested(block)` writes one of the branch's bodies.
template <class Write>
void write_if(Lines& out, const If& branch, std::string_view condition, const Write& write_nested) {
  out.line("if ({}) {{", condition);
  write_nested(branch.then);
  if (!branch.otherwise.empty()) {
    out.line("}} else {{");
    write_nested(branch.otherwise);
  }
  out.line("}}");
}

/// The loop's `for (...)`. With `snapshots_end`, its end is worked out once, as it must be if it reads memory.
std::string for_head(const For& loop, bool snapshots_end, Names& names, const std::function<Code(const Expr&)>& print);

}  // namespace tw::cxx
