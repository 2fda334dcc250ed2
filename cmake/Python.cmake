# Builds shoal._core and the type stubs: into a wheel under pip, and otherwise into python/shoal.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS src/python/*.cpp)
# A wheel for Python 3.12 or later uses the stable ABI, and so serves all later ones too.
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
  set(abi_suffix -abi3)
endif()
nanobind_add_module(_core ${abi} NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
target_link_libraries(_core PRIVATE shoal_commands)
compile_by_folder(_core)
# The bindings only pass calls on, and they are the slowest folder to compile. At this level, GCC takes the copying of
# an empty optional for a read of its value.
target_compile_options(_core PRIVATE -O1 $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_compile_options(nanobind-static${abi_suffix} PRIVATE -w)

if(SKBUILD)
  set(package_dir ${PROJECT_BINARY_DIR}/package)
  install(TARGETS _core LIBRARY DESTINATION shoal)
  install(DIRECTORY ${package_dir}/ DESTINATION shoal FILES_MATCHING PATTERN *.pyi)
else()
  set(package_dir ${PROJECT_SOURCE_DIR}/python/shoal)
endif()
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_dir})
nanobind_add_stub(core_stub MODULE _core OUTPUT ${package_dir}/_core.pyi PYTHON_PATH ${package_dir} DEPENDS _core)

set(model_stubs ${package_dir}/model/ctr.pyi ${package_dir}/torch/__init__.pyi)
add_custom_command(OUTPUT ${model_stubs} DEPENDS _core scripts/model-stubs
                   COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/model-stubs ${package_dir})
add_custom_target(model_stubs DEPENDS ${model_stubs})
add_dependencies(core_stub model_stubs)

# `make gpu-check` also needs the module for the GPU machine's Python. Only the bindings and nanobind are compiled again.
set(SHOAL_GPU_PYTHON_HEADERS "" CACHE PATH "The headers of the GPU machine's Python, such as include/python3.12")
if(SHOAL_GPU_PYTHON_HEADERS MATCHES "python3\\.([0-9]+)$")
  set(gpu_suffix .cpython-3${CMAKE_MATCH_1}-${CMAKE_SYSTEM_PROCESSOR}-linux-gnu.so)
  add_library(gpu_core MODULE EXCLUDE_FROM_ALL ${binding_sources} ${NB_DIR}/src/nb_combined.cpp)
  target_include_directories(gpu_core SYSTEM PRIVATE
    ${SHOAL_GPU_PYTHON_HEADERS} ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include)
  target_link_libraries(gpu_core PRIVATE shoal_commands)
  compile_by_folder(gpu_core)
  target_compile_options(gpu_core PRIVATE -O1 -w -fno-strict-aliasing)
  set_target_properties(gpu_core PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX ${gpu_suffix}
                                            EXPORT_COMPILE_COMMANDS OFF)
endif()
