# Builds the plug-in through which the command and the library read Parquet and object stores. Debian has no Arrow, so
# it links the C++ libraries of a pyarrow package, which `make build` puts in build/arrow.
set(SHOAL_PYARROW ${PROJECT_BINARY_DIR}/arrow/pyarrow CACHE PATH "The folder of a pyarrow package")
file(GLOB arrow_libraries CONFIGURE_DEPENDS ${SHOAL_PYARROW}/lib*.so.*)
list(FILTER arrow_libraries INCLUDE REGEX "/lib(arrow|arrow_s3|arrow_gcs|parquet)\\.so\\.[0-9]+$")
if(NOT arrow_libraries)
  message(STATUS "There is no pyarrow in ${SHOAL_PYARROW}, so the command will read neither Parquet nor URLs.")
  return()
endif()

add_library(shoal_arrow MODULE src/plugin/arrow.cpp)
target_include_directories(shoal_arrow PRIVATE src)
target_include_directories(shoal_arrow SYSTEM PRIVATE ${SHOAL_PYARROW}/include)
# The object stores make themselves known when they are loaded.
target_link_libraries(shoal_arrow PRIVATE -Wl,--no-as-needed ${arrow_libraries})
set_target_properties(shoal_arrow PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN")
add_dependencies(shoal_cli shoal_arrow)

install(TARGETS shoal_arrow LIBRARY DESTINATION lib/shoal)
install(FILES ${arrow_libraries} DESTINATION lib/shoal)
