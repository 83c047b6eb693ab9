# Needs a CUDA toolkit, for cuBLAS as the peer.
find_package(CUDAToolkit QUIET)
if(NOT TARGET CUDA::cublas)
  return()
endif()
add_executable(jit_benchmark main.cpp harness.cpp operators.cpp overheads.cpp products.cpp)
target_link_libraries(jit_benchmark PRIVATE tilewright_jit CUDA::cublas CUDA::toolkit)
set_target_properties(jit_benchmark PROPERTIES UNITY_BUILD ON UNITY_BUILD_CODE_BEFORE_INCLUDE "${unity_note}"
  INSTALL_RPATH "${CMAKE_LIBRARY_OUTPUT_DIRECTORY};${CUDAToolkit_LIBRARY_DIR}")
