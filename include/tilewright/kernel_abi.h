// The C types of exported kernels. Each exported header starts with this text, so a program needs no other.
#ifndef TILEWRIGHT_KERNEL_ABI_H
#define TILEWRIGHT_KERNEL_ABI_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
  TILEWRIGHT_OK = 0,
  // An argument does not fit. Nothing has run.
  TILEWRIGHT_ARGUMENT_ERROR = 1,
  // The driver, the device or the processor is missing or has failed, or an assertion failed on the CPU.
  TILEWRIGHT_DEVICE_ERROR = 2,
  TILEWRIGHT_INTERNAL_ERROR = 3
} TilewrightStatus;

enum { TILEWRIGHT_CPU = 1, TILEWRIGHT_CUDA = 2 };

// DLPack's code, bits and lanes, from the low byte up. 4-bit elements go two to a byte, as TILEWRIGHT_UINT8.
enum {
  TILEWRIGHT_BOOL = 0x10806,
  TILEWRIGHT_INT8 = 0x10800,
  TILEWRIGHT_INT16 = 0x11000,
  TILEWRIGHT_INT32 = 0x12000,
  TILEWRIGHT_INT64 = 0x14000,
  TILEWRIGHT_UINT8 = 0x10801,
  TILEWRIGHT_UINT16 = 0x11001,
  TILEWRIGHT_UINT32 = 0x12001,
  TILEWRIGHT_UINT64 = 0x14001,
  TILEWRIGHT_FLOAT8_E4M3 = 0x1080a,
  TILEWRIGHT_FLOAT8_E5M2 = 0x1080c,
  TILEWRIGHT_BFLOAT16 = 0x11004,
  TILEWRIGHT_FLOAT16 = 0x11002,
  TILEWRIGHT_FLOAT32 = 0x12002,
  TILEWRIGHT_FLOAT64 = 0x14002
};

// It has the layout of DLPack's DLTensor, so a pointer to one of those may be cast.
typedef struct {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  uint32_t dtype;
  const int64_t* shape;
  // In elements. Null means row-major.
  const int64_t* strides;
  uint64_t byte_offset;
} TilewrightTensor;

// A row-major tensor on the first device of its type.
static inline TilewrightTensor tilewright_tensor(void* data, int32_t device_type, uint32_t dtype, int32_t ndim,
                                                 const int64_t* shape) {
  const TilewrightTensor tensor = {data, device_type, 0, ndim, dtype, shape, 0, 0};
  return tensor;
}

#endif
