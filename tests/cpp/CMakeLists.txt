find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
if(NOT SHOAL_IS_X86)
  list(FILTER test_sources EXCLUDE REGEX "/amx_emulator\\.cpp$")
endif()
add_executable(shoal_tests ${test_sources})
target_include_directories(shoal_tests PRIVATE .)
target_link_libraries(shoal_tests PRIVATE shoal_engine GTest::gmock rapidcheck)
compile_by_folder(shoal_tests)
# The tests spend their time in the engine, and they compile in half the time this way.
target_compile_options(shoal_tests PRIVATE -O0)
set_target_properties(shoal_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Built here for the static checks. The tests build it as a user would, against the installed package.
add_executable(shoal_example EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/train_and_predict.cpp)
target_link_libraries(shoal_example PRIVATE shoal::shoal)
