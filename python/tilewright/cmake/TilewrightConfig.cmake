# find_package(Tilewright) gives Tilewright::jit and tilewright_add_kernel. docs/deployment.md describes them.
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
  cmake_path(GET package PARENT_PATH site)
  # The interpreter of the environment that the package is installed in, as PREFIX/lib/pythonX.Y/site-packages.
  find_program(Tilewright_PYTHON NAMES python3 HINTS "${site}/../../../bin" REQUIRED
    DOC "A Python that can import Tilewright")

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
  add_custom_command(
    OUTPUT "${library}" "${folder}/${name}.h"
    COMMAND "${CMAKE_COMMAND}" -E env --modify "PYTHONPATH=path_list_prepend:${site}"
      "${Tilewright_PYTHON}" -m tilewright compile "${kernel_SCRIPT}" "${kernel_KERNEL}" ${kernel_ARGUMENTS}
      "--output=${library}" "--depfile=${folder}/${name}.d" ${options}
    DEPENDS "${kernel_SCRIPT}" "${package}/libtilewright.so" "${package}/libtilewright_deploy.a" ${kernel_DEPENDS}
    DEPFILE "${folder}/${name}.d"
    COMMENT "Compiling the Tilewright kernel ${name}"
    VERBATIM)
  add_custom_target(${name}_generate DEPENDS "${library}")

  add_library(${name} SHARED IMPORTED GLOBAL)
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION "${library}" IMPORTED_SONAME "lib${name}.so" INTERFACE_INCLUDE_DIRECTORIES "${folder}")
  add_dependencies(${name} ${name}_generate)
endfunction()
