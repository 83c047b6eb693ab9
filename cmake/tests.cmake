# Each tests/cpp/NAME_test.cpp is a program. The folder's other sources are helpers that any of them may use.
enable_testing()
find_package(GTest REQUIRED)
set(CMAKE_INSTALL_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
# Tests spend their time in the libraries, so optimising them would only slow the build.
add_compile_options($<$<CONFIG:Release>:-O0>)

tilewright_sources(helper_sources tests/cpp)
set(test_sources ${helper_sources})
list(FILTER test_sources INCLUDE REGEX "_test\\.cpp$")
list(FILTER helper_sources EXCLUDE REGEX "_test\\.cpp$")

set(test_libraries tilewright GTest::gmock GTest::gtest_main)
if(helper_sources)
  add_library(test_helpers STATIC ${helper_sources})
  target_include_directories(test_helpers PUBLIC tests/cpp)
  target_link_libraries(test_helpers PUBLIC ${test_libraries})
  list(PREPEND test_libraries test_helpers)
endif()

foreach(source IN LISTS test_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${test_libraries})
  if(name MATCHES "^jit_")
    target_link_libraries(${name} PRIVATE tilewright_jit)
  endif()
  target_compile_definitions(${name} PRIVATE TILEWRIGHT_BUILD_TOOLKIT="${build_toolkit}")
  add_dependencies(${name} tilewright_llvm tilewright-worker)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT TILEWRIGHT_DISABLE_CACHE=1)
endforeach()

target_link_libraries(ascend_host_test PRIVATE tilewright_ascend_host)
set_property(TARGET ascend_host_test APPEND PROPERTY INSTALL_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ascend_host/lib)
target_include_directories(registry_test PRIVATE include)
target_compile_definitions(store_test PRIVATE TILEWRIGHT_GOLDEN="${PROJECT_SOURCE_DIR}/tests/golden")

# The launcher's test is linked to a stand-in for the driver, which the runtime then finds already loaded.
add_library(fake_cuda SHARED tests/fake_cuda/fake_cuda.cpp)
target_include_directories(fake_cuda PUBLIC tests/fake_cuda)
target_link_libraries(fake_cuda PUBLIC tilewright_settings cuda_headers)
set_target_properties(fake_cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_cuda)
target_link_libraries(cuda_launcher_test PRIVATE fake_cuda)
set_property(TARGET cuda_launcher_test APPEND PROPERTY INSTALL_RPATH ${PROJECT_BINARY_DIR}/fake_cuda)

# Never built: the examples are projects of their own, and these tell the linter how to read them.
add_library(ascend_example OBJECT EXCLUDE_FROM_ALL examples/ascend/rope_wrapper.cpp examples/ascend/rope_wrapper_test.cpp)
target_link_libraries(ascend_example PRIVATE tilewright_ascend_host)
file(GLOB jit_examples CONFIGURE_DEPENDS examples/jit/*.cpp)
add_library(jit_examples OBJECT EXCLUDE_FROM_ALL ${jit_examples})
target_include_directories(jit_examples PRIVATE include/tilewright)
