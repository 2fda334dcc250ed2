# Sets SHOAL_IS_X86, and the flags that other CPUs need.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(SHOAL_IS_X86 ON)
  return()
endif()
set(SHOAL_IS_X86 OFF)
# Text and numbers must be read and prepared as on x86, whose `char` has a sign, and where only the kernels fuse a
# product with a sum. GCC's notes of changes to Arm's calling convention concern none of the libraries.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsigned-char;-ffp-contract=off;-Wno-psabi>")
# The kernels keep vectors in arrays, which SVE's cannot be in, so they use NEON.
add_compile_definitions("HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
