# Each tests/cpp/NAME_test.cpp is a program. The folder's other sources are helpers that any of them may use.
enable_testing()
find_package(GTest REQUIRED)
set(CMAKE_INSTALL_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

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
  add_test(NAME ${name} COMMAND ${name})
endforeach()
