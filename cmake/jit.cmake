# The C++ operator library. Its public headers go beside the libraries, where the CMake package finds them.
add_library(tilewright_jit SHARED ${jit_sources})
target_include_directories(tilewright_jit PUBLIC include/tilewright)
target_link_libraries(tilewright_jit PUBLIC tilewright PRIVATE cuda_headers)
add_dependencies(tilewright_jit tilewright_llvm tilewright-worker)
install(TARGETS tilewright_jit LIBRARY DESTINATION tilewright)
