file(GLOB cluster_sources CONFIGURE_DEPENDS */*.cc */*/*.cc)
list(FILTER cluster_sources EXCLUDE REGEX /mpi/module/)
troupe_library(troupe_cluster SOURCES ${cluster_sources} USES troupe_actors troupe_io OPTIONS -O1)
target_link_libraries(troupe_cluster PRIVATE ${SQLite3_LIBRARIES} ${CMAKE_DL_LIBS})
if(TROUPE_ARCH MATCHES "^x86-64-v[234]$")
  target_compile_definitions(troupe_cluster PRIVATE TROUPE_ARCH="${TROUPE_ARCH}")
endif()
# Every step between ranks goes through it.
set_source_files_properties(mpi/mpi_transport.cc PROPERTIES COMPILE_OPTIONS -O2)

# They leave MPI's symbols undefined, for the library that mpi/load_mpi.cc chooses.
foreach(family openmpi mpich)
  if(MPI_HEADERS_${family})
    troupe_module(troupe_${family} mpi/module FOR troupe_cluster)
    target_include_directories(troupe_${family} SYSTEM PRIVATE ${MPI_HEADERS_${family}})
    target_compile_definitions(troupe_${family} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  endif()
endforeach()
