#pragma once

#include <nanobind/nanobind.h>

#include <span>

namespace tw::python {

/// The tuple of `item(0)` to `item(size - 1)`, which are objects.
template <class Item>
nanobind::object tuple_of(size_t size, Item item) {
  nanobind::object tuple = nanobind::steal(PyTuple_New(static_cast<Py_ssize_t>(size)));
  if (!tuple.is_valid()) throw nanobind::python_error();
  for (size_t index = 0; index < size; ++index) {
    PyObject* made = item(index).release().ptr();
    PyTuple_SET_ITEM(tuple.ptr(), index, made);
  }
  return tuple;
}

/// Requires: it is a tuple.
inline std::span<PyObject* const> items_of(nanobind::handle tuple) {
  return {PySequence_Fast_ITEMS(tuple.ptr()), static_cast<size_t>(PyTuple_GET_SIZE(tuple.ptr()))};
}

}  // namespace tw::python
