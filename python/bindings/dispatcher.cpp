#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "bindings.h"
#include "invoke.h"
#include "tuples.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

using Values = std::span<PyObject* const>;

/// Invalid if the key is missing.
nb::object look_up(nb::handle dictionary, nb::handle key) {
  PyObject* found = PyDict_GetItemWithError(dictionary.ptr(), key.ptr());
  if (found == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
  return nb::borrow(found);
}

/// Gives what `invoke` returned as the tuple or list that the user's function returns.
nb::object repack(nb::object result, nb::handle container) {
  if (container.is_none()) return result;
  if (result.is_none()) return container();
  return container(PyList_CheckExact(result.ptr()) ? result : nb::make_tuple(result));
}

/// Finds the kernel for a call of an eager function, and runs it. The tables are those of `Eager` in
/// tilewright/_jit.py, which documents and fills them.
class Dispatcher {
 public:
  Dispatcher(nb::object bind, std::vector<size_t> run_time, nb::object key_of, nb::dict families, nb::object add_kernel)
      : run_time_(std::move(run_time)),
        bind_(std::move(bind)),
        key_of_(std::move(key_of)),
        families_(std::move(families)),
        add_kernel_(std::move(add_kernel)) {}

  [[nodiscard]] nb::object call(const nb::args& positional, const nb::kwargs& keywords) const {
    const auto values = nb::steal<nb::tuple>(PyObject_Call(bind_.ptr(), positional.ptr(), keywords.ptr()));
    if (!values.is_valid()) throw nb::python_error();
    const nb::object selected = select(values);
    const Values fields = items_of(selected);
    const auto& kernel = nb::cast<const BoundKernel&>(nb::handle(fields[0]));
    const Values positions = items_of(fields[1]);
    const nb::object inputs = tuple_of(positions.size(), [&](size_t index) {
      return nb::borrow(items_of(values)[PyLong_AsSize_t(positions[index])]);
    });
    return repack(invoke(kernel.compiled, kernel.convention, items_of(inputs)), fields[2]);
  }

  /// The `EagerKernel` for the values of all the parameters.
  [[nodiscard]] nb::object select(const nb::tuple& values) const {
    const nb::object key = key_for(items_of(values));
    if (const nb::object family = look_up(families_, key); family.is_valid()) {
      if (nb::object found = find_in(items_of(family), values); found.is_valid()) return found;
    }
    return add_kernel_(values, key);
  }

  // The function and its dispatcher refer to each other. The function's dictionary is what breaks the cycle.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const auto* dispatcher = nb::inst_ptr<Dispatcher>(self);
    for (const nb::object* held : {&dispatcher->bind_, &dispatcher->families_, &dispatcher->add_kernel_}) {
      Py_VISIT(held->ptr());
    }
    return 0;
  }

 private:
  /// The compile-time values, and which of the others are None.
  [[nodiscard]] nb::object key_for(Values values) const {
    return tuple_of(values.size(), [&](size_t position) -> nb::object {
      PyObject* value = values[position];
      if (std::ranges::find(run_time_, position) != run_time_.end()) return nb::bool_(value == Py_None);
      const bool is_own_key = PyLong_CheckExact(value) || PyUnicode_CheckExact(value) || value == Py_None;
      return is_own_key ? nb::borrow(value) : key_of_(nb::handle(value));
    });
  }

  /// Invalid if there is none yet, or if an argument is no array of the right rank, which the trace then reports.
  [[nodiscard]] nb::object find_in(Values family, const nb::tuple& values) const {
    const Values sources = items_of(family[0]);
    try {
      return look_up(family[1], tuple_of(sources.size(), [&](size_t index) { return read(sources[index], values); }));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_LookupError) && !error.matches(PyExc_AttributeError)) throw;
      return {};
    }
  }

  [[nodiscard]] nb::object read(nb::handle source, const nb::tuple& values) const {
    const Values fields = items_of(source);
    const nb::object array = values[run_time_[PyLong_AsSize_t(fields[0])]];
    const auto size = peek_size(array, static_cast<int>(PyLong_AsLong(fields[1])), fields[2] == Py_True);
    return size ? nb::int_(*size * PyLong_AsLong(fields[3])) : source.attr("read")(array);
  }

  std::vector<size_t> run_time_;
  nb::object bind_;
  nb::object key_of_;
  nb::object families_;
  nb::object add_kernel_;
};

}  // namespace
}  // namespace tw::python

void bind_dispatcher(nb::module_& module) {
  using tw::python::Dispatcher;
  static const std::array<PyType_Slot, 2> slots = {{{Py_tp_traverse, reinterpret_cast<void*>(Dispatcher::traverse)}}};
  nb::class_<Dispatcher>(module, "Dispatcher", nb::type_slots(slots.data()))
      .def(nb::init<nb::object, std::vector<size_t>, nb::object, nb::dict, nb::object>())
      .def("__call__", &Dispatcher::call, nb::sig("def __call__(self, *args: object, **kwargs: object) -> typing.Any"))
      .def("select", &Dispatcher::select, nb::sig("def select(self, values: tuple, /) -> typing.Any"));
}
