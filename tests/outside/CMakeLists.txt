# A project that knows Tilewright only through its CMake package.
cmake_minimum_required(VERSION 3.25)
project(outside C)

find_package(Tilewright 0.1 REQUIRED)
set(KERNEL_TARGET cpu CACHE STRING "cpu or cuda")
tilewright_add_kernel(matmul SCRIPT kernels.py TARGET ${KERNEL_TARGET} ARGUMENTS N=256 K=128 CONFIGS tw.stages=2)

add_executable(program main.c)
target_compile_options(program PRIVATE -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(program PRIVATE matmul)
if(KERNEL_TARGET STREQUAL cuda)
  find_package(CUDAToolkit REQUIRED)
  target_compile_definitions(program PRIVATE ON_CUDA)
  target_link_libraries(program PRIVATE CUDA::cudart)
endif()
