# The system libraries that the engine links, as the one target shoal_dependencies.
find_package(Threads REQUIRED)
find_package(hwy QUIET)
if(NOT hwy_FOUND)
  message(FATAL_ERROR "Shoal's system libraries are missing. On Debian or Ubuntu, this installs them:\n"
                      "  scripts/system-packages build")
endif()
find_package(fmt REQUIRED)
find_package(FastFloat REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(simdjson REQUIRED)

find_path(ISAL_INCLUDE_DIR isa-l/igzip_lib.h REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
find_path(ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(DATE_INCLUDE_DIR date/date.h REQUIRED)
find_path(BEAST_INCLUDE_DIR boost/beast/http.hpp REQUIRED)
find_path(GLOO_INCLUDE_DIR gloo/transport/context.h REQUIRED)
find_library(GLOO_LIBRARY gloo REQUIRED)
find_path(ZMQ_INCLUDE_DIR zmq.h REQUIRED)
find_library(ZMQ_LIBRARY zmq REQUIRED)
find_path(SODIUM_INCLUDE_DIR sodium.h REQUIRED)
find_library(SODIUM_LIBRARY sodium REQUIRED)

add_library(shoal_dependencies INTERFACE)
target_include_directories(shoal_dependencies SYSTEM INTERFACE
  ${ISAL_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR} ${GLOO_INCLUDE_DIR} ${ZMQ_INCLUDE_DIR}
  ${SODIUM_INCLUDE_DIR} ${ZSTD_INCLUDE_DIR} ${DATE_INCLUDE_DIR} ${BEAST_INCLUDE_DIR})
# A wheel takes fmt as headers, because the library needs a newer glibc than the rest.
target_link_libraries(shoal_dependencies INTERFACE
  Threads::Threads $<IF:$<BOOL:${SKBUILD}>,fmt::fmt-header-only,fmt::fmt> hwy::hwy
  FastFloat::fast_float nlohmann_json::nlohmann_json simdjson::simdjson
  ${ZSTD_LIBRARY} ${CMAKE_DL_LIBS}
  ${ISAL_LIBRARY} ${GLOO_LIBRARY} ${ZMQ_LIBRARY} ${SODIUM_LIBRARY})

if(NOT SHOAL_IS_X86)
  return()
endif()
# oneDNN's own CMake package would also demand OpenCL's headers, which Shoal has no use for.
find_path(DNNL_INCLUDE_DIR dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
if(SHOAL_FUZZ)
  # Clang's own runtime is not the one that oneDNN was built with.
  set(OpenMP_CXX_LIBRARIES gomp)
else()
  find_package(OpenMP REQUIRED)
endif()
target_include_directories(shoal_dependencies SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
# Of OpenMP, only the runtime: Shoal calls it to keep oneDNN on one thread.
target_link_libraries(shoal_dependencies INTERFACE ${DNNL_LIBRARY} ${OpenMP_CXX_LIBRARIES})
