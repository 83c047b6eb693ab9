# The runtime for AArch64, where this machine is something else and has a cross compiler: the archive that exported
# libraries are linked with, and the program that launches a kernel under an emulator.
find_program(AARCH64_CXX aarch64-linux-gnu-g++)
find_program(AARCH64_AR aarch64-linux-gnu-ar)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64" OR NOT AARCH64_CXX OR NOT AARCH64_AR)
  return()
endif()

set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/aarch64)
# These headers are the same on every machine. They come last, since their folders may hold this machine's C library.
set(portable_headers ${DLPACK_INCLUDE_DIR} "$<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>"
  "$<TARGET_PROPERTY:cuda_headers,INTERFACE_INCLUDE_DIRECTORIES>")

function(cross_compile objects)
  foreach(source ${ARGN})
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/src ${source})
    string(REPLACE "/" "_" name ${name})
    set(object ${PROJECT_BINARY_DIR}/aarch64_${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d COMMAND_EXPAND_LISTS VERBATIM
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${AARCH64_CXX} -std=c++20 -O1 -fPIC -ffp-contract=off -Wno-psabi
        -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include "-idirafter$<JOIN:${portable_headers},;-idirafter>"
        -MD -MF ${object}.d -c ${source} -o ${object})
    list(APPEND ${objects} ${object})
  endforeach()
  return(PROPAGATE ${objects})
endfunction()

cross_compile(archive_objects ${runtime_sources} ${deploy_sources})
cross_compile(emulated_objects ${emulated_sources})
set(archive ${folder}/libtilewright_deploy.a)
set(emulated ${folder}/tilewright-emulated)
# The C++ library is linked in because an emulator is slow to load it.
add_custom_command(OUTPUT ${archive} ${emulated} DEPENDS ${archive_objects} ${emulated_objects} VERBATIM
  COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
  COMMAND ${CMAKE_COMMAND} -E rm -f ${archive}
  COMMAND ${AARCH64_AR} rcs ${archive} ${archive_objects}
  COMMAND ${AARCH64_CXX} ${emulated_objects} ${archive} -s -no-pie -static-libstdc++ -static-libgcc -pthread -o ${emulated})
add_custom_target(tilewright_aarch64 DEPENDS ${archive} ${emulated})
add_dependencies(tilewright tilewright_aarch64)
install(FILES ${archive} DESTINATION tilewright/aarch64)
install(PROGRAMS ${emulated} DESTINATION tilewright/aarch64)

# Never built: it gives the linter the program's flags.
add_library(tilewright_emulated OBJECT EXCLUDE_FROM_ALL ${emulated_sources})
target_link_libraries(tilewright_emulated PRIVATE tilewright_runtime)
