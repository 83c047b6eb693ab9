# Needs a CUDA toolkit, for cuBLAS as the peer.
find_package(CUDAToolkit REQUIRED)
add_executable(jit_benchmark main.cpp harness.cpp operators.cpp overheads.cpp products.cpp)
target_link_libraries(jit_benchmark PRIVATE tilewright_jit CUDA::cublas CUDA::toolkit)
set_target_properties(jit_benchmark PROPERTIES UNITY_BUILD ON
  INSTALL_RPATH "${CMAKE_LIBRARY_OUTPUT_DIRECTORY};${CUDAToolkit_LIBRARY_DIR}")
