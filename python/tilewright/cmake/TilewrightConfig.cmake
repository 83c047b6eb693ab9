# find_package(Tilewright) gives Tilewright::jit and tilewright_add_kernel, which docs/deployment.md describes, and
# tilelang_add_ascendc_kernel, which docs/ascend.md does.
if(CMAKE_VERSION VERSION_LESS 3.25)
  message(FATAL_ERROR "Tilewright's package needs CMake 3.25 or newer")
endif()
cmake_policy(VERSION 3.25)

# The library finds all else that it needs in its own folder, which CMake puts on a program's run path.
block()
  cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH package)
  if(NOT TARGET Tilewright::jit)
    add_library(Tilewright::jit SHARED IMPORTED)
    set_target_properties(Tilewright::jit PROPERTIES
      IMPORTED_LOCATION "${package}/libtilewright_jit.so"
      IMPORTED_SONAME libtilewright_jit.so
      INTERFACE_INCLUDE_DIRECTORIES "${package}/include/tilewright"
      INTERFACE_COMPILE_FEATURES cxx_std_17)
  endif()
endblock()

# Adds the rule that runs `tilewright VERB SCRIPT`, again whenever the script, its imports or Tilewright change.
# `python` may be empty.
function(_tilewright_run_script python verb script)
  cmake_parse_arguments(PARSE_ARGV 3 rule "" "COMMENT" "OUTPUT;ARGUMENTS;DEPENDS")
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH package)
  cmake_path(GET package PARENT_PATH site)
  if(NOT python)
    # The interpreter of the environment that the package is installed in, as PREFIX/lib/pythonX.Y/site-packages.
    find_program(Tilewright_PYTHON NAMES python3 HINTS "${site}/../../../bin" REQUIRED
      DOC "A Python that can import Tilewright")
    set(python "${Tilewright_PYTHON}")
  endif()
  list(GET rule_OUTPUT 0 output)
  add_custom_command(
    OUTPUT ${rule_OUTPUT}
    COMMAND "${CMAKE_COMMAND}" -E env --modify "PYTHONPATH=path_list_prepend:${site}"
      "${python}" -m tilewright ${verb} "${script}" ${rule_ARGUMENTS} "--output=${output}" "--depfile=${output}.d"
    DEPENDS "${script}" "${package}/libtilewright.so" ${rule_DEPENDS}
    DEPFILE "${output}.d"
    COMMENT "${rule_COMMENT}"
    VERBATIM)
endfunction()

include("${CMAKE_CURRENT_LIST_DIR}/TilewrightAscend.cmake")

function(tilewright_add_kernel name)
  cmake_parse_arguments(PARSE_ARGV 1 kernel "" "SCRIPT;KERNEL;TARGET" "ARGUMENTS;CONFIGS;DEPENDS")
  if(NOT DEFINED kernel_SCRIPT OR kernel_UNPARSED_ARGUMENTS OR kernel_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "usage: tilewright_add_kernel(NAME SCRIPT FILE [KERNEL NAME] [TARGET TARGET] "
      "[ARGUMENTS KEY=VALUE...] [CONFIGS KEY=VALUE...] [DEPENDS FILE...])")
  endif()
  if(NOT DEFINED kernel_KERNEL)
    set(kernel_KERNEL "${name}")
  endif()
  cmake_path(ABSOLUTE_PATH kernel_SCRIPT)
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH package)

  set(options "${kernel_CONFIGS}")
  list(TRANSFORM options PREPEND "--config=")
  if(DEFINED kernel_TARGET)
    list(APPEND options "--target=${kernel_TARGET}")
  endif()
  if(CMAKE_C_COMPILER)
    list(APPEND options "--cc=${CMAKE_C_COMPILER}")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.tilewright")
  set(library "${folder}/lib${name}.so")
  file(MAKE_DIRECTORY "${folder}")
  _tilewright_run_script("" compile "${kernel_SCRIPT}"
    OUTPUT "${library}" "${folder}/${name}.h"
    ARGUMENTS "${kernel_KERNEL}" ${kernel_ARGUMENTS} ${options}
    DEPENDS "${package}/libtilewright_deploy.a" ${kernel_DEPENDS}
    COMMENT "Compiling the Tilewright kernel ${name}")
  add_custom_target(${name}_generate DEPENDS "${library}")

  add_library(${name} SHARED IMPORTED GLOBAL)
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION "${library}" IMPORTED_SONAME "lib${name}.so" INTERFACE_INCLUDE_DIRECTORIES "${folder}")
  add_dependencies(${name} ${name}_generate)
endfunction()
