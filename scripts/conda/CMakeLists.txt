# Builds the four libraries that conda-forge lacks, from the releases that Debian's archive keeps.
cmake_minimum_required(VERSION 3.24)
project(TroupeConda C CXX)
include(ExternalProject)
include(FetchContent)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(pool https://deb.debian.org/debian/pool/main)

# The folder is named so that their own builds are left out.
function(fetch name path checksum)
  FetchContent_Declare(${name} URL ${pool}/${path} URL_HASH SHA256=${checksum} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  set(${name} ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()
fetch(csv libc/libcsv/libcsv_3.0.3+dfsg.orig.tar.gz
  06fddfaca720a4be7603bad63eb1833bca5b6c5a69b42b1c518a02cda2a73aef)
fetch(farmhash f/farmhash/farmhash_0~git20190513.0d859a8.orig.tar.xz
  e2fc97337d22a598d1b35697c20a9a9c638abccff2793e2cab12d01eec5bc496)
fetch(random123 libr/librandom123/librandom123_1.14.0+dfsg.orig.tar.xz
  0ed9bf1de7732303f35529ff9b42b0ab84e1fbeaad8ba97768440d8e2b109e87)
fetch(caf a/actor-framework/actor-framework_0.17.6.orig.tar.gz
  e2bf5bd243f08bb7d8adde197cfe3e6d71314ed3378fe0692f8932f4c3b3928c)

add_library(csv STATIC ${csv}/libcsv.c)
add_library(farmhash STATIC ${farmhash}/src/farmhash.cc)
install(TARGETS csv farmhash DESTINATION lib)
install(FILES ${csv}/csv.h ${farmhash}/src/farmhash.h DESTINATION include)
install(DIRECTORY ${random123}/include/Random123 DESTINATION include)

# CAF counts on standard headers that newer compilers no longer bring along.
ExternalProject_Add(caf SOURCE_DIR ${caf} USES_TERMINAL_BUILD ON CMAKE_ARGS
  -DCMAKE_INSTALL_PREFIX=${CMAKE_INSTALL_PREFIX} -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_BUILD_TYPE=None
  "-DCMAKE_CXX_FLAGS=-std=c++17 -O1 -DNDEBUG -w -fPIC -include cstdint -include limits"
  -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DCMAKE_UNITY_BUILD=OFF -DCAF_BUILD_STATIC_ONLY=ON -DCAF_NO_AUTO_LIBCPP=ON
  -DCAF_NO_EXAMPLES=ON -DCAF_NO_OPENCL=ON -DCAF_NO_OPENSSL=ON -DCAF_NO_PYTHON=ON -DCAF_NO_TOOLS=ON -DCAF_NO_UNIT_TESTS=ON)
