# Installs the program, the library, its headers and the package for find_package(shoal).
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/shoal)
install(TARGETS shoal_cli)
install(TARGETS shoal EXPORT shoal)
install(DIRECTORY include/shoal TYPE INCLUDE)
install(EXPORT shoal NAMESPACE shoal:: FILE shoal-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(shoal-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shoal-config-version.cmake DESTINATION ${package_dir})
