find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

tilewright_sources(binding_sources python/bindings)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE tilewright Python::NumPy)
add_dependencies(_core tilewright-worker)
if(TARGET tilewright_llvm)
  add_dependencies(_core tilewright_llvm)
endif()
install(TARGETS _core LIBRARY DESTINATION tilewright)

# Type stubs, for editors and mypy. Writing them loads the extension, which Python cannot do under a sanitizer.
if(NOT TILEWRIGHT_SANITIZERS)
  add_custom_command(TARGET _core POST_BUILD VERBATIM
    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/write_stubs.py $<TARGET_FILE:_core>)
  install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/_core DESTINATION tilewright)
endif()

# The package carries its own fmt, so that it runs where only the C and C++ runtimes are installed.
get_target_property(fmt_type fmt::fmt TYPE)
if(fmt_type STREQUAL SHARED_LIBRARY)
  set(carried_fmt ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/$<TARGET_SONAME_FILE_NAME:fmt::fmt>)
  add_custom_command(TARGET _core POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:fmt::fmt> ${carried_fmt})
  install(FILES ${carried_fmt} DESTINATION tilewright)
endif()
