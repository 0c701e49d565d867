# Part of Troupe's own build, and also a project that uses an installed Troupe.
cmake_minimum_required(VERSION 3.22)
if(NOT TARGET Troupe::troupe)
  project(TroupeSimulation CXX)
  find_package(Troupe REQUIRED)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED)
endif()

add_executable(example_simulation simulation.cc)
target_link_libraries(example_simulation PRIVATE Troupe::troupe MPI::MPI_CXX)
