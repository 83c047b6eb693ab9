cmake_minimum_required(VERSION 3.25)
project(tilewright VERSION 0.1.0 LANGUAGES NONE)

option(TILEWRIGHT_PYTHON "Build the Python extension" ON)
option(TILEWRIGHT_TESTS "Build the C++ tests" OFF)
option(TILEWRIGHT_UNITY "Compile each folder as one unit, which takes a fifth of the time from cold" ON)
set(TILEWRIGHT_SANITIZERS "" CACHE STRING "For -fsanitize, such as thread. The libraries then stay in the build folder")

include(cmake/system.cmake)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Libraries find each other in the Python package's folder, whether that is installed or in the source tree.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")
if(SKBUILD)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
elseif(TILEWRIGHT_SANITIZERS)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/tilewright)
else()
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/tilewright)
endif()

# The cache's keys tell builds of the compiler apart by this hash.
add_link_options(LINKER:--build-id=sha1)

if(TILEWRIGHT_SANITIZERS)
  add_compile_options(-fsanitize=${TILEWRIGHT_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TILEWRIGHT_SANITIZERS})
  # Instrumented code is slow to optimise, so that is done only where the tests spend their time.
  foreach(folder analysis ir sim)
    set_source_files_properties(${PROJECT_BINARY_DIR}/CMakeFiles/tilewright.dir/Unity/unity_src_${folder}_cxx.cxx
      PROPERTIES COMPILE_OPTIONS -O1)
  endforeach()
endif()

include(cmake/cuda.cmake)

set(unity_note "// NOLINTNEXTLINE(bugprone-suspicious-include)")

# The sources under the given folders, at any depth. In a unity build, those of one folder are compiled together.
function(tilewright_sources result)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  foreach(source IN LISTS sources)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE folder)
    cmake_path(GET folder PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# What all of our own code is compiled with. Contraction is off so that folded and simulated floats round the same
# way on every machine.
add_library(tilewright_settings INTERFACE)
target_include_directories(tilewright_settings INTERFACE src)
target_compile_options(tilewright_settings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-semantic-interposition)
# GCC 12 raises these two in the standard library's own strings.
target_compile_options(tilewright_settings INTERFACE
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")
target_link_libraries(tilewright_settings INTERFACE fmt::fmt)

tilewright_sources(runtime_sources src/support src/runtime)
add_library(tilewright_runtime SHARED ${runtime_sources})
target_link_libraries(tilewright_runtime PUBLIC tilewright_settings Threads::Threads ${CMAKE_DL_LIBS} PRIVATE cuda_headers)
target_include_directories(tilewright_runtime SYSTEM PUBLIC ${DLPACK_INCLUDE_DIR})

tilewright_sources(llvm_sources src/targets/llvm/module)
tilewright_sources(deploy_sources src/deploy)
tilewright_sources(worker_sources src/worker)
tilewright_sources(emulated_sources src/emulated)
tilewright_sources(jit_sources src/jit)
tilewright_sources(ascend_host_sources src/ascend_host)
tilewright_sources(compiler_sources src)
list(REMOVE_ITEM compiler_sources
  ${runtime_sources} ${llvm_sources} ${deploy_sources} ${worker_sources} ${emulated_sources} ${jit_sources}
  ${ascend_host_sources})
add_library(tilewright SHARED ${compiler_sources})
target_link_libraries(tilewright PUBLIC tilewright_runtime PRIVATE cuda_headers ${BLAKE2_ARCHIVE})
target_link_options(tilewright PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS tilewright tilewright_runtime LIBRARY DESTINATION tilewright)

# The tuner runs its candidates in this program, which it finds beside the libraries.
add_executable(tilewright-worker ${worker_sources})
target_link_libraries(tilewright-worker PRIVATE tilewright)
set_target_properties(tilewright-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
install(TARGETS tilewright-worker RUNTIME DESTINATION tilewright)

include(cmake/deploy.cmake)
include(cmake/ascend_host.cmake)
include(cmake/aarch64.cmake)
include(cmake/llvm.cmake)
include(cmake/jit.cmake)
if(TILEWRIGHT_PYTHON)
  include(cmake/python.cmake)
endif()
if(TILEWRIGHT_TESTS)
  add_subdirectory(benchmarks/jit EXCLUDE_FROM_ALL)
  include(cmake/tests.cmake)
  include(cmake/fuzz.cmake)
endif()

foreach(target tilewright tilewright_runtime tilewright_llvm tilewright_llvm_cross _core
    tilewright_jit tilewright_jit_definitions tilewright-generate tilewright_ascend_host)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ${TILEWRIGHT_UNITY} UNITY_BUILD_MODE GROUP
      UNITY_BUILD_CODE_BEFORE_INCLUDE "${unity_note}")
  endif()
endforeach()
