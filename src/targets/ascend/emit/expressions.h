#pragma once

#include <map>

#include "analysis/effects.h"
#include "analysis/facts.h"
#include "targets/cxx/code.h"
#include "targets/cxx/names.h"

namespace tw::ascend {

/// The type of a scalar in a kernel.
std::string_view scalar_type(DType dtype);
/// `Op::Cast`.
cxx::Code converted(cxx::Helpers& helpers, DType to, DType from, const cxx::Code& value);

/// Prints the expressions of one kernel, or of the host entry.
struct Printer {
  cxx::Helpers& helpers;
  cxx::Names& names;
  /// What holds at the statement being printed, and where that came from.
  Facts facts;
  Span span;
  /// The tensor through which an owner's storage is seen as each type.
  std::map<std::pair<Buffer, DType>, std::string> tensors;
  /// Global tensors that may change while the kernel runs, behind the back of the scalar unit's cache.
  BufferSet changing;

  cxx::Code print(const Expr& expr);
  /// An argument of the API: a scalar of exactly the type that it spells, or for a place the tensor that starts there.
  cxx::Code argument(const Expr& expr);
  /// These two ignore the place's mask.
  cxx::Code read(const Expr& place);
  cxx::Code write(const Expr& place, const Expr& value);

 private:
  cxx::Code offset_of(const Expr& place);
  [[nodiscard]] const std::string& tensor_of(const Buffer& buffer) const;
  cxx::Code variable_at(const Expr& place);
  void check_scalar_access(const Buffer& buffer) const;
  cxx::Code operation(const Expr& expr);
};

}  // namespace tw::ascend
