# Builds the plug-in that runs models on NVIDIA's GPUs, wherever nvcc is, and with the tests its build for the host.
set(SHOAL_CUDA_ARCHITECTURES "80-real;90-real;100" CACHE STRING "The GPUs that the CUDA plug-in is compiled for")

# A plug-in lies beside the program. The Python package has a folder for it, where no tool takes it for a module.
function(add_device_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE include src)
  add_dependencies(shoal_cli ${name})
  if(SHOAL_PYTHON)
    add_dependencies(core_stub ${name})
  endif()
  if(SHOAL_PYTHON AND NOT SKBUILD)
    file(MAKE_DIRECTORY ${PROJECT_SOURCE_DIR}/python/shoal/_plugins)
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib${name}.so ${PROJECT_SOURCE_DIR}/python/shoal/_plugins/lib${name}.so
         SYMBOLIC)
  endif()
endfunction()

if(SHOAL_TESTS)
  add_device_plugin(shoal_cuda_host src/cuda/host_device.cpp)
  # The kernels read arrays of floats as vectors of several sizes.
  target_compile_options(shoal_cuda_host PRIVATE -fno-strict-aliasing)
  add_dependencies(shoal_tests shoal_cuda_host)
endif()

if(SHOAL_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(SHOAL_CUDA AND CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit 12.8 QUIET)
endif()
if(NOT CUDAToolkit_FOUND)
  message(STATUS "Shoal is built without nvcc of CUDA 12.8 or later, so it will not use GPUs.")
  return()
endif()
set(CMAKE_CUDA_ARCHITECTURES ${SHOAL_CUDA_ARCHITECTURES})
enable_language(CUDA)
# CMake knows this flag only from 3.25.2 on.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_EXTENSIONS OFF)

add_device_plugin(shoal_cuda src/cuda/cuda_device.cpp src/cuda/collectives.cpp src/cuda/products.cpp src/cuda/launch.cu)
# The kernels call constexpr functions of the standard library.
set(nvcc_flags --expt-relaxed-constexpr $<$<BOOL:${SHOAL_WERROR}>:--Werror=all-warnings>)
target_compile_options(shoal_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
target_link_libraries(shoal_cuda PRIVATE CUDA::cudart_static CUDA::cublasLt ${CMAKE_DL_LIBS})
set_target_properties(shoal_cuda PROPERTIES CUDA_VISIBILITY_PRESET hidden)
if(SKBUILD)
  # NVIDIA's own wheels have cuBLAS and NCCL in these folders.
  set_target_properties(shoal_cuda PROPERTIES
                        INSTALL_RPATH "$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/nccl/lib")
  install(TARGETS shoal_cuda LIBRARY DESTINATION shoal/_plugins)
else()
  set_target_properties(shoal_cuda PROPERTIES INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
  install(TARGETS shoal_cuda LIBRARY DESTINATION lib/shoal)
endif()
