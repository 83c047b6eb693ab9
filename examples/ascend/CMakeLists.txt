# Two Ascend C kernels and their wrapper in one library. docs/ascend.md says how to build it.
cmake_minimum_required(VERSION 3.25)
project(ascend_rope CXX)

find_package(Tilewright 0.1 REQUIRED)
set(BISHENG_ARCH dav-c220 CACHE STRING "dav-c220 for bisheng's older mode, dav-2201 for its current one")

tilelang_add_ascendc_kernel(
  TARGET tilelang_rope
  PY_SCRIPT "${CMAKE_CURRENT_SOURCE_DIR}/rope.py"
  BUILD_DIR "${CMAKE_CURRENT_BINARY_DIR}/generated/rope"
  KERNEL_NAME rope_in_place
  BISHENG_ARCH ${BISHENG_ARCH}
  CODEGEN_ARGS --head-dim 576 --rope-dim 64)

tilelang_add_ascendc_kernel(
  TARGET tilelang_rope_128
  PY_SCRIPT "${CMAKE_CURRENT_SOURCE_DIR}/rope.py"
  BUILD_DIR "${CMAKE_CURRENT_BINARY_DIR}/generated/rope_128"
  KERNEL_NAME rope_128_in_place
  BISHENG_ARCH ${BISHENG_ARCH}
  CODEGEN_ARGS --head-dim 128 --rope-dim 128 --skip-ref-check)

add_library(tilelang_kernels SHARED rope_wrapper.cpp "${tilelang_rope_KERNEL_OBJ}" "${tilelang_rope_128_KERNEL_OBJ}")
add_dependencies(tilelang_kernels ${tilelang_rope_OBJ_TARGET} ${tilelang_rope_128_OBJ_TARGET})
target_compile_definitions(tilelang_kernels PRIVATE
  XLLM_TL_ROPE_ENTRY=${tilelang_rope_ENTRY_SYMBOL}
  XLLM_TL_ROPE_128_ENTRY=${tilelang_rope_128_ENTRY_SYMBOL})
target_compile_features(tilelang_kernels PUBLIC cxx_std_17)
target_link_libraries(tilelang_kernels PUBLIC Tilewright::ascend)

enable_testing()
add_executable(rope_wrapper_test rope_wrapper_test.cpp)
target_link_libraries(rope_wrapper_test PRIVATE tilelang_kernels)
add_test(NAME rope_wrapper_test COMMAND rope_wrapper_test)
