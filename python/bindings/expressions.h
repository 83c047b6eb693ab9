#pragma once

#include <nanobind/nanobind.h>

#include "frontend/scalars.h"
#include "te/tensor.h"

// How tensor expressions cross into Python. An `Expr` is the tile language's `Value`, and a null one is None. Axes and
// operations are handles that compare by identity.

namespace nanobind::detail {

template <>
struct type_caster<tw::Expr> {
  NB_TYPE_CASTER(tw::Expr, const_name<tw::frontend::Value>())

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!isinstance<tw::frontend::Value>(source)) return false;
    value = inst_ptr<tw::frontend::Value>(source)->expr;
    return true;
  }
  static handle from_cpp(const tw::Expr& expr, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return expr ? make_caster<tw::frontend::Value>::from_cpp(tw::frontend::pure_value(expr), rv_policy::move, nullptr)
                : none().release();
  }
};

}  // namespace nanobind::detail
