# The host implementation of Ascend C: headers and a library, which kernels are compiled against in place of CANN.
set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ascend_host)
set(header_folder ${PROJECT_SOURCE_DIR}/src/ascend_host/include)

add_library(tilewright_ascend_host SHARED ${ascend_host_sources})
target_include_directories(tilewright_ascend_host PUBLIC ${header_folder})
target_link_libraries(tilewright_ascend_host PRIVATE tilewright_settings Threads::Threads)
# It does the arithmetic of whole kernels, so it is optimised in a debug build too.
if(NOT TILEWRIGHT_SANITIZERS)
  target_compile_options(tilewright_ascend_host PRIVATE -O2)
endif()
# Its run path leads to the package's copy of fmt.
set_target_properties(tilewright_ascend_host PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder}/lib INSTALL_RPATH "$ORIGIN/../..")
add_dependencies(tilewright tilewright_ascend_host)
install(TARGETS tilewright_ascend_host LIBRARY DESTINATION tilewright/ascend_host/lib)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${header_folder} ${header_folder}/*.h)
foreach(header IN LISTS headers)
  configure_file(${header_folder}/${header} ${folder}/include/${header} COPYONLY)
endforeach()
install(DIRECTORY ${header_folder} DESTINATION tilewright/ascend_host)
