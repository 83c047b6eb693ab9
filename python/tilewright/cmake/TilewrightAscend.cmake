# tilelang_add_ascendc_kernel, and the target Tilewright::ascend that its objects are linked with.

# Sets `command` to the host's compiler with its options, and `inputs` to the files that it reads.
function(_tilewright_use_ascend_host)
  if(NOT CMAKE_CXX_COMPILER_LOADED)
    message(FATAL_ERROR "Tilewright_ASCEND_HOST needs the language CXX in project()")
  endif()
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH package)
  set(home "${package}/ascend_host")
  if(NOT TARGET Tilewright::ascend)
    message(STATUS "Tilewright_ASCEND_HOST is on: Ascend C kernels will run on the host, not on an NPU")
    add_library(Tilewright::ascend SHARED IMPORTED GLOBAL)
    set_target_properties(Tilewright::ascend PROPERTIES
      IMPORTED_LOCATION "${home}/lib/libtilewright_ascend_host.so"
      IMPORTED_SONAME libtilewright_ascend_host.so
      INTERFACE_INCLUDE_DIRECTORIES "${home}/include")
  endif()
  separate_arguments(words UNIX_COMMAND "${CMAKE_CXX_COMPILER_ARG1} ${CMAKE_CXX_FLAGS}")
  set(command "${CMAKE_CXX_COMPILER}" ${words} -std=c++17 -fPIC -ffp-contract=off -w -DASCENDC_CPU_DEBUG=1
    "-I${home}/include")
  file(GLOB_RECURSE inputs "${home}/include/*.h")
  return(PROPAGATE command inputs)
endfunction()

# Both are cached, so that a build in a shell without CANN's environment can configure again.
function(_tilewright_find_cann)
  set(otherwise "To run the kernels on the host instead of an NPU, pass -DTilewright_ASCEND_HOST=ON.")
  foreach(variable NPU_HOME_PATH NPU_TOOLKIT_HOME ASCEND_HOME_PATH ASCEND_HOME)
    if(NOT Tilewright_CANN_ROOT AND NOT "$ENV{${variable}}" STREQUAL "")
      if(NOT IS_DIRECTORY "$ENV{${variable}}")
        message(FATAL_ERROR "${variable} is '$ENV{${variable}}', which is no folder")
      endif()
      set(Tilewright_CANN_ROOT "$ENV{${variable}}" CACHE PATH "The CANN toolkit's folder" FORCE)
    endif()
  endforeach()
  if(NOT IS_DIRECTORY "${Tilewright_CANN_ROOT}")
    message(FATAL_ERROR "CANN was not found. Name its folder in Tilewright_CANN_ROOT, or in one of the environment "
      "variables NPU_HOME_PATH, NPU_TOOLKIT_HOME, ASCEND_HOME_PATH and ASCEND_HOME. ${otherwise}")
  endif()
  find_program(Tilewright_BISHENG NAMES bisheng PATHS "${Tilewright_CANN_ROOT}"
    PATH_SUFFIXES bin compiler/ccec_compiler/bin DOC "CANN's compiler of Ascend C")
  if(NOT Tilewright_BISHENG)
    message(FATAL_ERROR "bisheng is neither on PATH nor in '${Tilewright_CANN_ROOT}'. Name it in Tilewright_BISHENG. "
      "${otherwise}")
  endif()
endfunction()

# The same for bisheng. Each of its two modes has its own spelling of the architecture, so that chooses the mode.
function(_tilewright_use_bisheng arch)
  _tilewright_find_cann()
  set(root "${Tilewright_CANN_ROOT}")
  if(NOT TARGET Tilewright::ascend)
    add_library(Tilewright::ascend INTERFACE IMPORTED GLOBAL)
    # With -l, a project's own target of such a name is not taken for the library.
    set_target_properties(Tilewright::ascend PROPERTIES
      INTERFACE_INCLUDE_DIRECTORIES "${root}/include"
      INTERFACE_LINK_DIRECTORIES "${root}/lib64"
      INTERFACE_LINK_LIBRARIES "-lascendcl;-lruntime;-lplatform;-lc_sec")
  endif()

  if(arch MATCHES "^dav-[0-9]+$")
    set(options "--npu-arch=${arch}" -xasc -std=c++17)
    get_target_property(libraries Tilewright::ascend INTERFACE_LINK_LIBRARIES)
    if(NOT "-lascendc_runtime" IN_LIST libraries)
      # The first two are archives, which must come before what they use.
      set_property(TARGET Tilewright::ascend PROPERTY INTERFACE_LINK_LIBRARIES
        -lascendc_runtime -ltiling_api ${libraries} -lascend_dump -lprofapi -lmmpa -lm -ldl)
    endif()
  else()
    set(options "--cce-aicore-arch=${arch}" -xcce -std=gnu++17 -DL2_CACHE_HINT)
    foreach(option stack-size=0x8000 function-stack-size=0x8000 record-overflow=true addr-transform
        dcci-insert-for-scalar=false)
      list(APPEND options -mllvm -cce-aicore-${option})
    endforeach()
  endif()

  set(folders include include/experiment/runtime include/experiment/msprof compiler/tikcpp compiler/tikcpp/tikcfw
    compiler/tikcpp/tikcfw/impl compiler/tikcpp/tikcfw/interface pkg_inc pkg_inc/runtime pkg_inc/profiling)
  set(command "${Tilewright_BISHENG}" ${options} -O2 -fPIC -DBACKEND_HYBM
    -Wno-macro-redefined -Wno-ignored-attributes -Wno-non-c-typedef-for-linkage)
  foreach(folder IN LISTS folders)
    list(APPEND command "-I${root}/${folder}")
  endforeach()
  set(inputs "")
  if(IS_ABSOLUTE "${Tilewright_BISHENG}")
    set(inputs "${Tilewright_BISHENG}")
  endif()
  return(PROPAGATE command inputs)
endfunction()

function(tilelang_add_ascendc_kernel)
  set(required TARGET PY_SCRIPT BUILD_DIR KERNEL_NAME)
  cmake_parse_arguments(PARSE_ARGV 0 kernel "" "${required};BISHENG_ARCH;SOURCE_ENTRY_SYMBOL" "CODEGEN_ARGS;DEPENDS")
  foreach(keyword IN LISTS required)
    if("${kernel_${keyword}}" STREQUAL "")
      message(FATAL_ERROR "tilelang_add_ascendc_kernel: ${keyword} is required")
    endif()
  endforeach()
  if(DEFINED kernel_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "tilelang_add_ascendc_kernel: unknown arguments: ${kernel_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT DEFINED kernel_BISHENG_ARCH)
    set(kernel_BISHENG_ARCH dav-c220)
  endif()
  if(NOT DEFINED kernel_SOURCE_ENTRY_SYMBOL)
    set(kernel_SOURCE_ENTRY_SYMBOL call)
  endif()
  foreach(keyword KERNEL_NAME SOURCE_ENTRY_SYMBOL)
    if(NOT kernel_${keyword} MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
      message(FATAL_ERROR "tilelang_add_ascendc_kernel: ${keyword} '${kernel_${keyword}}' is not a C identifier")
    endif()
  endforeach()
  cmake_path(ABSOLUTE_PATH kernel_PY_SCRIPT)
  cmake_path(ABSOLUTE_PATH kernel_BUILD_DIR BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" NORMALIZE)
  cmake_path(APPEND kernel_BUILD_DIR "${kernel_TARGET}_kernel.cpp" OUTPUT_VARIABLE source)
  cmake_path(APPEND kernel_BUILD_DIR "${kernel_TARGET}_kernel.o" OUTPUT_VARIABLE object)
  set(entry "${kernel_KERNEL_NAME}_call")

  if(Tilewright_ASCEND_HOST)
    _tilewright_use_ascend_host()
    set(machine "the host")
  else()
    _tilewright_use_bisheng("${kernel_BISHENG_ARCH}")
    set(machine "${kernel_BISHENG_ARCH}")
  endif()

  # Behind a prefix, a word that is empty, a keyword of CMake's or an operator of the shell stays text. CMake
  # would not quote the other things that are escaped here.
  set(words "")
  foreach(word IN LISTS kernel_CODEGEN_ARGS)
    string(REPLACE "%" "%25" word "${word}")
    string(REPLACE ";" "%3B" word "${word}")
    string(REPLACE "$(" "%24(" word "${word}")
    string(REPLACE "\n" "%0A" word "${word}")
    list(APPEND words "--argument=${word}")
  endforeach()
  _tilewright_run_script("${Python_EXECUTABLE}" generate "${kernel_PY_SCRIPT}"
    OUTPUT "${source}"
    ARGUMENTS "--entry=${kernel_SOURCE_ENTRY_SYMBOL}" "--rename=${entry}" ${words}
    DEPENDS ${kernel_DEPENDS}
    COMMENT "Generating the Ascend C of ${kernel_TARGET}")
  add_custom_command(
    OUTPUT "${object}"
    COMMAND ${command} -c "${source}" -o "${object}"
    DEPENDS "${source}" ${inputs}
    COMMENT "Compiling ${kernel_TARGET} for ${machine}"
    VERBATIM)
  set_source_files_properties("${object}" PROPERTIES GENERATED TRUE EXTERNAL_OBJECT TRUE)
  add_custom_target(${kernel_TARGET}_obj_gen DEPENDS "${object}")

  set(${kernel_TARGET}_KERNEL_OBJ "${object}" PARENT_SCOPE)
  set(${kernel_TARGET}_ENTRY_SYMBOL "${entry}" PARENT_SCOPE)
  set(${kernel_TARGET}_OBJ_TARGET "${kernel_TARGET}_obj_gen" PARENT_SCOPE)
endfunction()
