#pragma once

#include <nanobind/nanobind.h>

#include "runtime/call.h"

// Python's arrays, as the runtime's tensors. All of this needs the GIL.

namespace tw::python {

/// An `ArrayLibrary` of tilewright/_arrays.py, which documents its members. They live as long as the process.
struct ArrayLibrary {
  nanobind::handle to_dlpack;
  nanobind::handle empty;
  nanobind::handle current_stream;
  bool immutable = false;
};

/// Null if the object is no array. A NumPy scalar is none.
const ArrayLibrary* library_of(nanobind::handle object);
/// For the outputs of a call that has no array among its inputs.
const ArrayLibrary& default_library(runtime::Memory memory);

struct BorrowedTensor {
  DLTensor tensor{};
  bool read_only = false;
  /// Keeps `tensor` valid, together with the array and the call.
  nanobind::object owner;
};

/// Describes an array without copying it. What cannot be described is refused in the name of that parameter.
BorrowedTensor borrow_tensor(nanobind::handle array, const ArrayLibrary& library, runtime::Call& call,
                             size_t parameter);

bool is_numpy_bool(nanobind::handle object);

/// Run once, before anything else here.
void load_numpy();

}  // namespace tw::python
