troupe_library(troupe_core SOURCES core/*.cc device/*.cc device/*/*.cc messaging/*.cc
  USES absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::statusor
       absl::str_format absl::strings Threads::Threads)

# troupe_embed(TEXT HEADER): wraps a text file in a string literal, to be included as runtime/HEADER.
function(troupe_embed text header)
  file(READ ${text} table)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/runtime/${header} CONTENT "R\"table(@table@)table\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${text})
endfunction()
troupe_embed(graph/ops/op_table.txt graph/op_table.inc)
troupe_embed(graph/ops/left_out.txt graph/ops/left_out.inc)
troupe_embed(kernels/late_types.txt kernels/late_types.inc)
troupe_embed(graph/gradients/rules.txt graph/gradient_rules.inc)
troupe_library(troupe_graph SOURCES graph/*.cc graph/codec/*.cc graph/ops/*.cc graph/shapes/*.cc USES troupe_core troupe_proto)
troupe_library(troupe_gradients SOURCES graph/gradients/*.cc USES troupe_graph OPTIONS ${TROUPE_QUICK_BUILD})

troupe_library(troupe_io SOURCES io/*.cc io/*/*.cc data/*.cc data/*/*.cc
  USES troupe_graph ZLIB::ZLIB ${ISAL_LIBRARY} ${LEVELDB_LIBRARY} ${SNAPPY_LIBRARY} ${ZIP_LIBRARY})
target_link_libraries(troupe_io PRIVATE ${CSV_LIBRARY} GIF::GIF Iconv::Iconv JPEG::JPEG PNG::PNG ${CMAKE_DL_LIBS})

# Arrow is linked only to this module, which data/parquet/load_arrow.cc loads on first use.
configure_file(data/parquet/arrow_version.h.in ${PROJECT_BINARY_DIR}/generated/runtime/data/parquet/arrow_version.h @ONLY)
if(PYARROW_DIR)
  troupe_module(troupe_parquet data/parquet/arrow FOR troupe_io)
  target_include_directories(troupe_parquet SYSTEM PRIVATE ${PYARROW_DIR}/include)
  target_link_libraries(troupe_parquet PRIVATE
    ${PYARROW_DIR}/libparquet.so.${ARROW_SO_VERSION} ${PYARROW_DIR}/libarrow.so.${ARROW_SO_VERSION})
  target_link_options(troupe_parquet PRIVATE ${TROUPE_NO_UNDEFINED})
  set_target_properties(troupe_parquet PROPERTIES SKIP_BUILD_RPATH ON)
endif()

# ICU is linked only to this module, which io/unicode/load_icu.cc loads on first use.
troupe_module(troupe_unicode io/unicode/icu FOR troupe_io)
target_link_libraries(troupe_unicode PRIVATE ICU::uc)
target_link_options(troupe_unicode PRIVATE ${TROUPE_NO_UNDEFINED})
troupe_carry_libraries(troupe_unicode)

set(kernel_options $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic> -fno-math-errno -fno-trapping-math -fopenmp-simd
  "$<$<CXX_COMPILER_ID:Clang>:-Wno-unknown-pragmas;-Wno-pass-failed>"  # Both concern hints to g++'s vectoriser.
  $<$<BOOL:${TROUPE_ARCH}>:-march=${TROUPE_ARCH}>)
# These are the folders in which models spend their time. The others are compiled with less care, and more quickly.
set(busy_folders "array|chain|common|convolution|image|math|nn|product|random|state|text|training|vector")
file(GLOB busy_kernels CONFIGURE_DEPENDS kernels/*/*.cc)
file(GLOB other_kernels CONFIGURE_DEPENDS kernels/*.cc kernels/*/*.cc)
list(FILTER busy_kernels INCLUDE REGEX "/(${busy_folders})/[^/]*$")
list(REMOVE_ITEM other_kernels ${busy_kernels})
troupe_library(troupe_kernels SOURCES ${busy_kernels} GROUPS math "nn|convolution|product|chain|vector" "state|training|random"
  USES troupe_core troupe_io OPTIONS ${kernel_options})
add_library(troupe_other_kernels OBJECT ${other_kernels})
target_compile_options(troupe_other_kernels PRIVATE ${kernel_options} -O1)
target_link_libraries(troupe_other_kernels PRIVATE troupe_io Eigen3::Eigen)
target_compile_definitions(troupe_other_kernels PRIVATE EIGEN_DONT_PARALLELIZE)
troupe_group_sources(troupe_other_kernels)
target_sources(troupe_kernels PRIVATE $<TARGET_OBJECTS:troupe_other_kernels>)

# Each *_loops.cc is compiled for every instruction set; kernels/vector/isa.h has the rules.
file(GLOB vector_loops CONFIGURE_DEPENDS kernels/*/*_loops.cc)
set_source_files_properties(${vector_loops} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(troupe_wide_loops OBJECT ${vector_loops})
  target_compile_options(troupe_wide_loops PRIVATE ${kernel_options} -march=x86-64-v4 -mprefer-vector-width=512)
  target_compile_definitions(troupe_wide_loops PRIVATE TROUPE_WIDE_VECTORS)
  target_sources(troupe_kernels PRIVATE $<TARGET_OBJECTS:troupe_wide_loops>)
endif()
target_link_libraries(troupe_kernels PRIVATE Eigen3::Eigen ${FARMHASH_LIBRARY} ${RE2_LIBRARY})
target_compile_definitions(troupe_kernels PRIVATE EIGEN_DONT_PARALLELIZE)

troupe_library(troupe_stablehlo SOURCES stablehlo/*.cc stablehlo/*/*.cc USES troupe_graph troupe_kernels OPTIONS ${TROUPE_QUICK_BUILD})

troupe_library(troupe_pjrt SOURCES pjrt/*.cc pjrt/${PJRT_BINDING}/*.cc USES troupe_io ${CMAKE_DL_LIBS})
if(PJRT_INCLUDE_DIR)
  target_include_directories(troupe_pjrt SYSTEM PRIVATE ${PJRT_INCLUDE_DIR})
endif()

troupe_library(troupe_executor SOURCES executor/*.cc executor/*/*.cc
  USES troupe_graph troupe_kernels troupe_pjrt troupe_stablehlo)
