# LLVM's optimiser and JIT are a module of their own, loaded on first use, so that CUDA work never needs them.
function(llvm_config result)
  execute_process(COMMAND ${LLVM_CONFIG} --link-static ${ARGN}
    OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(output UNIX_COMMAND "${output}")
  set(${result} ${output} PARENT_SCOPE)
endfunction()

llvm_config(llvm_headers --includedir)
llvm_config(llvm_system_libraries --system-libs)

# Builds the module with the given components of LLVM.
function(add_llvm_module name)
  llvm_config(archives --libfiles orcjit passes irreader linker ${ARGN})
  add_library(${name} MODULE ${llvm_sources})
  target_include_directories(${name} SYSTEM PRIVATE ${llvm_headers})
  target_link_libraries(${name} PRIVATE tilewright_runtime ${archives} ${llvm_system_libraries})
  # The archives' symbols stay inside the module, so that another LLVM in the process never meets this one.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed LINKER:--strip-all)
  # Relocating the module is most of what a process pays for its first CPU kernel from the cache.
  target_link_options(${name} PRIVATE LINKER:-z,pack-relative-relocs)
  install(TARGETS ${name} LIBRARY DESTINATION tilewright)
endfunction()

add_llvm_module(tilewright_llvm native)
# Other processors have a module of their own, so that a CPU kernel does not wait for their back ends to load.
add_llvm_module(tilewright_llvm_cross aarch64 nvptx amdgpu)
target_compile_definitions(tilewright_llvm_cross PRIVATE TILEWRIGHT_CROSS)
# Whatever needs one module may need the other.
add_dependencies(tilewright_llvm tilewright_llvm_cross)
