# Only the declarations of the CUDA driver, NVRTC and CUPTI are needed here; the libraries are loaded on first use.
# The headers come from NVIDIA's Python packages, or else from a toolkit.
if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
    OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
endif()

add_library(cuda_headers INTERFACE)
foreach(header cuda nvrtc cupti_activity)
  find_path(${header}_folder ${header}.h REQUIRED NO_CACHE
    HINTS ${python_path} ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES nvidia/cu13/include include extras/CUPTI/include)
  target_include_directories(cuda_headers SYSTEM INTERFACE ${${header}_folder})
endforeach()
file(REAL_PATH "${nvrtc_folder}/.." build_toolkit)

# Programs with no Python find NVRTC through this, since a source tree does not lie beside NVIDIA's packages.
file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK ${build_toolkit} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/build-toolkit SYMBOLIC)
