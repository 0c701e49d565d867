# All but two from the system; scripts/packages.txt names Debian's packages.

find_package(absl REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(CLI11 REQUIRED)
find_package(GIF 5.1 REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(JPEG REQUIRED)  # It must be libjpeg-turbo, whose pixels are TensorFlow's.
find_package(jsoncpp REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PNG 1.6 REQUIRED)
find_package(Protobuf REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# For troupe-serve alone. gRPC's own CMake package asks for its code generator, which is not needed.
find_package(Boost 1.74 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

# These have no CMake package, or one that asks for more than they need.
foreach(library caf_core caf_io csv farmhash isal leveldb prometheus-cpp-core re2 snappy zip)
  string(TOUPPER ${library} upper)
  find_library(${upper}_LIBRARY ${library} REQUIRED)
endforeach()

# PJRT's header comes with OpenXLA's CPU plug-in, from PyPI. Without it, the build has no accelerators.
find_package(Python COMPONENTS Interpreter)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
    OUTPUT_VARIABLE python_path)
endif()
find_path(PJRT_INCLUDE_DIR pjrt_c_api.h HINTS ${python_path} PATH_SUFFIXES xla_plugins/xla_cpu_pjrt/include xla/pjrt/c)
if(PJRT_INCLUDE_DIR)
  set(PJRT_BINDING api)
else()
  set(PJRT_BINDING no_api)
  message(WARNING "pjrt_c_api.h was not found, so this build cannot use accelerators; see docs/accelerators.md.")
endif()

# Arrow's headers and libraries come with pyarrow, from PyPI. Without them, the build cannot read or write Parquet.
find_path(PYARROW_DIR include/parquet/parquet_version.h HINTS ${python_path} PATH_SUFFIXES pyarrow NO_DEFAULT_PATH)
if(PYARROW_DIR)
  set(ARROW_IS_FOUND true)
  set(arrow_config ${PYARROW_DIR}/include/arrow/util/config.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${arrow_config})
  file(READ ${arrow_config} arrow_config)
  string(REGEX REPLACE ".*ARROW_VERSION_STRING \"([0-9]+\\.[0-9]+).*" "\\1" ARROW_RELEASE "${arrow_config}")
  string(REGEX REPLACE ".*ARROW_SO_VERSION \"([0-9]+).*" "\\1" ARROW_SO_VERSION "${arrow_config}")
else()
  set(ARROW_IS_FOUND false)
  message(WARNING "pyarrow was not found, so this build cannot read or write Parquet; see docs/install.md.")
endif()
