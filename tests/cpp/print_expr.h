#pragma once

#include <ostream>

#include "ir/printer.h"

namespace tw {

/// How GoogleTest shows an expression.
inline std::ostream& operator<<(std::ostream& out, const Expr& expr) {
  return out << (expr ? to_string(expr) : "null");
}

}  // namespace tw
