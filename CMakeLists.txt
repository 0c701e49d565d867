cmake_minimum_required(VERSION 3.22)
project(Troupe VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "Runs and trains TensorFlow graphs on one machine or many, without TensorFlow")

option(TROUPE_BUILD_TESTS "Build the tests and benchmarks" ON)
set(TROUPE_ARCH x86-64-v3 CACHE STRING "The -march of the kernels; empty for the compiler's default")

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/ForwardingHeaders.cmake)
include(cmake/SharedLibrary.cmake)

# The layers, lowest first. Each may use only those before it.
add_subdirectory(proto)
add_subdirectory(runtime)
add_subdirectory(partition)
add_subdirectory(actors)
add_subdirectory(cluster)
add_subdirectory(client)

# What scripts/build makes, and `cmake --install` needs.
add_custom_target(product DEPENDS troupe troupe_cli troupe_serve $<TARGET_NAME_IF_EXISTS:troupe_python>)

if(TROUPE_BUILD_TESTS)
  enable_testing()
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  add_subdirectory(tests)
  add_subdirectory(examples/cpp)
  add_subdirectory(examples/mpi)
endif()

include(cmake/Install.cmake)
