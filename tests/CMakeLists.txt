find_package(GTest REQUIRED)

set(test_seconds 600)
if(TROUPE_SANITIZE)
  set(test_seconds 3600)
  # CAF dereferences a null pointer to an empty tuple; see sanitizers/ubsan.supp.
  target_compile_options(troupe_actors PRIVATE -U_GLIBCXX_ASSERTIONS)
endif()

# Tests are many and run briefly, so they are compiled for speed of building.
add_compile_options(-O0)

# troupe_test(NAME SOURCES glob... USES target...): one GoogleTest program.
function(troupe_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARG_USES} GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${test_seconds})
endfunction()

troupe_proto_library(recorded_cases_proto ${CMAKE_CURRENT_SOURCE_DIR}/support/recorded_cases.proto)
target_link_libraries(recorded_cases_proto PUBLIC troupe_proto)
troupe_library(test_support SOURCES support/*.cc USES troupe_partition troupe_io recorded_cases_proto)

troupe_test(runtime_test SOURCES runtime/*.cc USES troupe_kernels troupe_stablehlo)
troupe_test(executor_test SOURCES executor/*.cc USES troupe_executor test_support)
troupe_test(cluster_test SOURCES partition/*.cc actors/*.cc cluster/*.cc USES troupe_cluster test_support)
troupe_test(client_test SOURCES client/*.cc USES troupe_client test_support)
troupe_test(kernel_types_test SOURCES kernel_types/*.cc USES troupe_client test_support)
troupe_test(gradients_test SOURCES gradients/*.cc USES troupe_client test_support)
troupe_test(cli_test SOURCES cli/*.cc USES troupe_commands)
add_subdirectory(client/c)

# The loops for AVX2 are tested too on a machine that has more.
add_test(NAME kernels_on_avx2 COMMAND runtime_test --gtest_filter=Convolutions.*:MatrixProducts.*)
set_tests_properties(kernels_on_avx2 PROPERTIES ENVIRONMENT TROUPE_MAX_ISA=avx2)

add_subdirectory(fuzz)

# Clients for the tests in system/.
add_executable(system_driver system/driver.cc)
target_link_libraries(system_driver PRIVATE troupe_client)
add_executable(system_mpi_host system/mpi_host.cc)
target_link_libraries(system_mpi_host PRIVATE troupe_client test_support MPI::MPI_CXX)
if(MPICH_FOUND)
  add_executable(system_mpich_simulation ../examples/mpi/simulation.cc)
  target_include_directories(system_mpich_simulation SYSTEM PRIVATE ${MPICH_INCLUDE_DIRS})
  target_compile_definitions(system_mpich_simulation PRIVATE MPICH_SKIP_MPICXX)
  target_link_libraries(system_mpich_simulation PRIVATE Troupe::troupe ${pkgcfg_lib_MPICH_mpich})
endif()
add_library(system_file_faults MODULE system/file_faults.c)
target_link_libraries(system_file_faults PRIVATE ${CMAKE_DL_LIBS})
if(PJRT_INCLUDE_DIR)
  add_library(system_fake_plugin MODULE system/fake_plugin.c)
  target_include_directories(system_fake_plugin SYSTEM PRIVATE ${PJRT_INCLUDE_DIR})
  target_link_libraries(system_fake_plugin PRIVATE ${CMAKE_DL_LIBS})
endif()

# These see only what the shared library exports.
troupe_test(library_test SOURCES library/*.cc USES Troupe::troupe)
add_subdirectory(benchmarks)
