# Most of the time of the compiler and of clang-tidy goes to headers, which the files of a folder share. So those files
# must not give one name to two things, even in unnamed namespaces.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SHOAL_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  # Highway includes a kernel's file again for each SIMD target, and the fuzzers all have the same parts.
  # Beast takes as long as the rest of its folder. SHOAL_POSIX swaps one file, and the others need not be built again.
  list(FILTER sources EXCLUDE REGEX "/src/kernels/|/(http_server|linux|posix)\\.cpp$|_target\\.cpp$")
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    if(target STREQUAL shoal_tests)
      set(name tests)
    endif()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
  endforeach()
endfunction()
