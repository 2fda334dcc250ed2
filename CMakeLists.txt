cmake_minimum_required(VERSION 3.22)
project(shoal VERSION 0.1.0 LANGUAGES CXX)

option(SHOAL_TESTS "Build the tests" OFF)
option(SHOAL_PYTHON "Build the Python package's module" OFF)
option(SHOAL_FUZZ "Build the fuzzer, with Clang" OFF)
option(SHOAL_UNITY "Compile each folder as one file, which halves a whole build and slows a small one" ON)
option(SHOAL_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# Designated initializers leave members to their defaults on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${SHOAL_WERROR}>:-Werror>)

include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)

# The layers, lowest first. Each includes only those before it.
set(SHOAL_LAYERS base kernels data files prepare optim embedding model state comm server strategy train cluster api tune
                 report)
list(TRANSFORM SHOAL_LAYERS REPLACE "(.+)" "src/\\1/*.cpp" OUTPUT_VARIABLE engine_patterns)
file(GLOB engine_sources CONFIGURE_DEPENDS ${engine_patterns})
add_library(shoal_engine STATIC ${engine_sources})
target_include_directories(shoal_engine PUBLIC include src)
target_link_libraries(shoal_engine PUBLIC shoal_dependencies)
compile_by_folder(shoal_engine)
set_source_files_properties(src/api/version.cpp PROPERTIES COMPILE_DEFINITIONS SHOAL_VERSION="${PROJECT_VERSION}")

# libshoal exports the public API and nothing else.
add_library(shoal SHARED $<TARGET_OBJECTS:shoal_engine>)
add_library(shoal::shoal ALIAS shoal)
target_link_libraries(shoal PRIVATE shoal_dependencies)
target_include_directories(shoal PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(shoal PUBLIC cxx_std_20)
set_target_properties(shoal PROPERTIES VERSION ${PROJECT_VERSION}
                                       SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# The command, apart from main(), is a library because the Python package offers it too.
file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(shoal_commands STATIC ${cli_sources})
target_link_libraries(shoal_commands PUBLIC shoal_engine PRIVATE CLI11::CLI11)
compile_by_folder(shoal_commands)
add_executable(shoal_cli src/cli/main.cpp)
target_link_libraries(shoal_cli PRIVATE shoal_commands)
set_target_properties(shoal_cli PROPERTIES OUTPUT_NAME shoal)

if(NOT SKBUILD)
  include(cmake/Arrow.cmake)
endif()
if(SHOAL_PYTHON)
  include(cmake/Python.cmake)
endif()
if(NOT SKBUILD)
  include(cmake/Install.cmake)
endif()
if(SHOAL_TESTS)
  add_subdirectory(tests/cpp)
endif()
if(SHOAL_FUZZ)
  file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/cpp/fuzz/*_target.cpp)
  add_executable(shoal_fuzzer tests/cpp/fuzz/entry.cpp ${fuzz_sources})
  target_link_libraries(shoal_fuzzer PRIVATE shoal_engine -fsanitize=fuzzer)
endif()
