# Each tests/fuzz/NAME.cpp is a libFuzzer program. Without that sanitizer they only tell the linter how to read them.
# They name the few sources that they need, since the whole compiler takes long to build in this way.
function(add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 uses "" "" "SOURCES;LIBRARIES")
  if(TILEWRIGHT_SANITIZERS MATCHES fuzzer)
    add_executable(fuzz_${name} EXCLUDE_FROM_ALL tests/fuzz/${name}.cpp ${uses_SOURCES})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(fuzz_${name} PROPERTIES ENABLE_EXPORTS ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  else()
    add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL tests/fuzz/${name}.cpp)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE tilewright_runtime ${uses_LIBRARIES})
endfunction()

add_fuzzer(artifacts LIBRARIES fake_cuda)
set_property(TARGET fuzz_artifacts APPEND PROPERTY INSTALL_RPATH ${PROJECT_BINARY_DIR}/fake_cuda)

tilewright_sources(store_sources src/store)
add_fuzzer(cache_files SOURCES ${store_sources} src/driver/tuning/messages.cpp LIBRARIES cuda_headers ${BLAKE2_ARCHIVE})

add_fuzzer(targets
  SOURCES src/driver/target.cpp src/targets/gpu/device.cpp src/targets/llvm/machine.cpp src/targets/llvm/toolchain.cpp)
add_dependencies(fuzz_targets tilewright_llvm)
