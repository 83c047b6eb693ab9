#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <nanobind/stl/string.h>
#include <numpy/arrayobject.h>

#include <unordered_map>

#include "support/error.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

nb::module_ adapters() { return nb::module_::import_("tilewright._arrays"); }

const ArrayLibrary* library_of_type(nb::handle type) {
  static std::unordered_map<PyObject*, ArrayLibrary> known;
  if (const auto found = known.find(type.ptr()); found != known.end()) return &found->second;
  nb::object library = adapters().attr("library_of")(type);
  if (library.is_none()) return nullptr;
  const auto keep = [&](const char* member) { return nb::getattr(library, member).release(); };
  const ArrayLibrary entry{keep("to_dlpack"), keep("empty"), keep("current_stream"),
                           nb::cast<bool>(library.attr("immutable"))};
  return &known.emplace(type.inc_ref().ptr(), entry).first->second;
}

DLDataType numpy_dtype(PyArrayObject* array, const runtime::Call& call, size_t parameter) {
  if (PyArray_ISBYTESWAPPED(array)) call.reject(parameter, "must be in the machine's byte order, but is byte-swapped");
  static std::unordered_map<int, DLDataType> known;
  if (const auto found = known.find(PyArray_TYPE(array)); found != known.end()) return found->second;

  const auto name = nb::cast<std::string>(nb::handle(reinterpret_cast<PyObject*>(PyArray_DESCR(array))).attr("name"));
  const auto dtype = parse_dtype(name);
  if (dtype && runtime::is_packed(*dtype)) {
    call.reject(parameter,
                fmt::format("has NumPy's {}, which takes a byte for each element; pack them two to a byte, low "
                            "half first, and pass uint8",
                            name));
  }
  if (!dtype) {
    call.reject(parameter, fmt::format("must have dtype {}, but has {}",
                                       name_of(call.signature().parameters[parameter].dtype), name));
  }
  return known[PyArray_TYPE(array)] = runtime::to_dlpack(*dtype);
}

/// NumPy is read directly, since its DLPack export knows neither bfloat16 nor the 8-bit floats.
BorrowedTensor borrow_numpy(PyArrayObject* array, runtime::Call& call, size_t parameter) {
  const DLDataType dtype = numpy_dtype(array, call, parameter);
  const int rank = PyArray_NDIM(array);
  const int64_t item_bytes = PyArray_ITEMSIZE(array);
  const auto strides = call.allocate<int64_t>(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = PyArray_STRIDE(array, axis);
    if (stride % item_bytes != 0 && PyArray_DIM(array, axis) > 1) {
      call.reject(parameter, fmt::format("must have strides of whole {}-byte elements, but has one of {} bytes; pass a "
                                         "contiguous copy",
                                         item_bytes, stride));
    }
    strides[axis] = stride / item_bytes;
  }
  return {
      .tensor = {PyArray_DATA(array), {kDLCPU, 0}, rank, dtype, PyArray_DIMS(array), strides.data(), 0},
      .read_only = !PyArray_ISWRITEABLE(array),
  };
}

}  // namespace

const ArrayLibrary* library_of(nb::handle object) { return library_of_type(object.type()); }

const ArrayLibrary& default_library(runtime::Memory memory) {
  return *library_of_type(adapters().attr("default_array_type")(memory == runtime::Memory::Cuda));
}

BorrowedTensor borrow_tensor(nb::handle array, const ArrayLibrary& library, runtime::Call& call, size_t parameter) {
  if (PyArray_Check(array.ptr())) return borrow_numpy(reinterpret_cast<PyArrayObject*>(array.ptr()), call, parameter);
  try {
    // The capsule is not marked as used, so it frees the description when it goes.
    nb::object capsule = library.to_dlpack(array);
    const auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    if (managed == nullptr) throw nb::python_error();
    return {managed->dl_tensor, library.immutable, std::move(capsule)};
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    call.reject(parameter, fmt::format("cannot be shared through DLPack: {}", nb::str(error.value()).c_str()));
  }
}

bool is_numpy_bool(nb::handle object) { return PyArray_IsScalar(object.ptr(), Bool); }

void load_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

}  // namespace tw::python
