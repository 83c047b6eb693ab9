# The C++ operator library in use. Each program checks its own results, on the GPU if there is one, else on the CPU:
#
#   cmake -S examples/jit -B build/jit -DTilewright_DIR="$(tilewright cmake-dir)"
#   cmake --build build/jit && ctest --test-dir build/jit
cmake_minimum_required(VERSION 3.25)
project(jit_examples CXX)
enable_testing()

find_package(Tilewright 0.1 REQUIRED)
find_package(OpenMP)

add_library(checks STATIC checks.cpp)
target_link_libraries(checks PUBLIC Tilewright::jit)

foreach(name basic configuration openmp profile statistics cache debug plugin template expressions)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE checks)
  # Some make a cache in the folder that they start in.
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/runs/${name})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/runs/${name})
endforeach()

if(OpenMP_CXX_FOUND)
  target_link_libraries(openmp PRIVATE OpenMP::OpenMP_CXX)
endif()
