# The C++ operator library, and the program that compiles its general kernels during the build.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(usual_cpus x86-64-v4 x86-64-v3 x86-64)
else()
  set(usual_cpus ${CMAKE_SYSTEM_PROCESSOR})
endif()
set(TILEWRIGHT_GENERAL_CPUS "${usual_cpus}" CACHE STRING "The CPUs that general kernels are compiled for, best first")
set(TILEWRIGHT_GENERAL_GPUS "sm_90a;compute_80" CACHE STRING "The GPUs that they are compiled for, best first")

tilewright_sources(definition_sources src/jit/definitions)
tilewright_sources(generator_sources src/jit/generator)
list(REMOVE_ITEM jit_sources ${definition_sources} ${generator_sources})

# The generator takes nothing else from the library, so an edit to the rest does not run it again.
add_library(tilewright_jit_definitions OBJECT ${definition_sources})
target_include_directories(tilewright_jit_definitions PUBLIC include/tilewright)
target_link_libraries(tilewright_jit_definitions PUBLIC tilewright)

add_executable(tilewright-generate ${generator_sources})
target_link_libraries(tilewright-generate PRIVATE tilewright_jit_definitions)
set_target_properties(tilewright-generate PROPERTIES INSTALL_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

set(general_kernels ${PROJECT_BINARY_DIR}/general_kernels.o)
file(GLOB nvrtc_library ${build_toolkit}/lib*/libnvrtc.so.13)
add_custom_command(OUTPUT ${general_kernels} VERBATIM COMMENT "Compiling the general kernels"
  COMMAND tilewright-generate ${general_kernels} ${CMAKE_C_COMPILER} ${TILEWRIGHT_GENERAL_CPUS} ${TILEWRIGHT_GENERAL_GPUS}
  DEPENDS tilewright-generate tilewright tilewright_runtime tilewright_llvm ${nvrtc_library})

add_library(tilewright_jit SHARED ${jit_sources} ${general_kernels})
target_include_directories(tilewright_jit PUBLIC include/tilewright)
target_link_libraries(tilewright_jit PUBLIC tilewright PRIVATE tilewright_jit_definitions cuda_headers)
target_link_options(tilewright_jit PRIVATE LINKER:-z,noexecstack)
add_dependencies(tilewright_jit tilewright-worker)
install(TARGETS tilewright_jit LIBRARY DESTINATION tilewright)
