#pragma once

#include <Python.h>
#include <dlpack/dlpack.h>

namespace tw::python {

/// The table of C functions that an array type may offer as `__dlpack_c_exchange_api__`. It came with DLPack 1.3, which
/// the headers of long-term distributions lack. A function that fails gives -1 and sets a Python exception.
struct ExchangeTable {
  static constexpr const char* kCapsuleName = "dlpack_exchange_api";
  static constexpr uint32_t kMajorVersion = 1;

  uint32_t major_version;
  uint32_t minor_version;
  const void* older_table;
  const void* allocate;
  const void* export_owned;
  const void* import_owned;
  /// The description lasts until Python code next runs. May be null.
  int (*describe)(PyObject* array, DLTensor* tensor);
  int (*current_stream)(DLDeviceType device_type, int32_t device_id, void** stream);
};

}  // namespace tw::python
