# What the build needs from the system. All that is missing is named at once, since pip starts each attempt afresh.
set(missing_parts "")
set(missing_packages "")

function(require found part package)
  if(NOT ${found})
    string(APPEND missing_parts "  ${part}\n")
    string(APPEND missing_packages " ${package}")
  endif()
  return(PROPAGATE missing_parts missing_packages)
endfunction()

function(stop_if_missing)
  if(missing_packages)
    message(FATAL_ERROR "Tilewright cannot be built without:\n${missing_parts}"
      "On Debian or Ubuntu, run:\n  sudo apt-get install${missing_packages}\n")
  endif()
endfunction()

# Libraries cannot be looked for without a compiler. Under pip, CXX names Python's own, whether or not it is installed.
if(NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE)
  separate_arguments(named_compiler UNIX_COMMAND PROGRAM SEPARATE_ARGS "$ENV{CXX}")
  find_program(any_compiler NAMES ${named_compiler} c++ g++ clang++ NO_CACHE)
  require(any_compiler "a C++20 compiler, and the libraries that docs/building.md lists" g++)
  stop_if_missing()
endif()
enable_language(C CXX)

find_package(Threads REQUIRED)
find_package(fmt 9 QUIET)
require(fmt_FOUND "fmt 9 or newer" libfmt-dev)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
require(DLPACK_INCLUDE_DIR "DLPack's header" libdlpack-dev)
find_library(BLAKE2_ARCHIVE libb2.a)
require(BLAKE2_ARCHIVE "libb2, as a static library" libb2-dev)

function(is_usable_llvm result program)
  execute_process(COMMAND ${program} --version OUTPUT_VARIABLE version)
  # Debian's llvm-config comes in a package without the archives, and then fails here.
  execute_process(COMMAND ${program} --link-static --libfiles core RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0 OR version VERSION_LESS 19)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_program(LLVM_CONFIG NAMES llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-22 llvm-config VALIDATOR is_usable_llvm)
set(has_llvm TRUE)
is_usable_llvm(has_llvm ${LLVM_CONFIG})
require(has_llvm "LLVM 19 or newer, as static libraries (LLVM_CONFIG may name its llvm-config)" llvm-19-dev)
# LLVM's archives need these two, but its package does not install them.
find_library(ZLIB_LIBRARY z)
require(ZLIB_LIBRARY zlib zlib1g-dev)
find_library(ZSTD_LIBRARY zstd)
require(ZSTD_LIBRARY Zstandard libzstd-dev)

if(TILEWRIGHT_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
  require(Python_Development.Module_FOUND "the headers of Python ${Python_VERSION}" python3-dev)
endif()
stop_if_missing()
