# Compiler settings, and troupe_library(), by which each layer declares its targets.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Warnings take a twentieth of g++'s time, so its build for users leaves them to the presets of CMakePresets.json.
if(NOT (CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL GNU))
  add_compile_options(-Wall -Wextra)
endif()
add_compile_options(-Wno-missing-field-initializers
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> -fno-semantic-interposition)
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated)

if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # There every source file is an included one, which is all that this warns of.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
  # g++ would spend a tenth of its time on freeing memory that any machine can spare.
  add_compile_options(--param=ggc-min-heapsize=786432)
endif()

# For code in which no program spends its time.
set(TROUPE_QUICK_BUILD $<IF:$<CXX_COMPILER_ID:GNU>,-Og,-O1>)

set(TROUPE_NO_UNDEFINED LINKER:--no-undefined)

set(TROUPE_SANITIZE "" CACHE STRING "Clang's sanitizers to build with, such as address,undefined; see CMakePresets.json")
if(TROUPE_SANITIZE)
  # The vptr and function checks need type information that the system's libraries do not export.
  add_compile_options(-fsanitize=${TROUPE_SANITIZE} -fno-sanitize=vptr,function -gline-tables-only -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TROUPE_SANITIZE})
  # The runtime is shared, so that libtroupe.so has no undefined symbols and Python can preload it. ThreadSanitizer's
  # shared runtime can start too late for other libraries, so only programs, and their modules, can be built with that.
  if(TROUPE_SANITIZE STREQUAL thread)
    set(TROUPE_NO_UNDEFINED "")
  else()
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-runtime-dir
      OUTPUT_VARIABLE sanitizer_runtimes OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    add_link_options(-shared-libsan LINKER:-rpath,${sanitizer_runtimes})
  endif()
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()
find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()

# troupe_group_sources(TARGET [folders...])
# With CMAKE_UNITY_BUILD, compiles a target as a few files: one for each pattern of folders, such as "jobs|slurm", and
# one for the rest. Most of a small file's time goes into its headers' templates, so a clean build is several times
# faster, and a change takes longer. Private names must differ within a group.
function(troupe_group_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${source})
    set(group rest)
    foreach(folders ${ARGN})
      if("/${path}" MATCHES "/(${folders})/")
        string(REGEX MATCH "^[a-z]+" group ${folders})
        break()
      endif()
    endforeach()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# troupe_library(NAME [SOURCES glob...] [GROUPS folders...] [USES target...] [OPTIONS flag...])
# A static library of every .cc file in the current folder, or of SOURCES.
function(troupe_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;GROUPS;USES;OPTIONS" ${ARGN})
  if(NOT ARG_SOURCES)
    set(ARG_SOURCES *.cc)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARG_USES})
  target_compile_options(${name} PRIVATE ${ARG_OPTIONS})
  troupe_group_sources(${name} ${ARG_GROUPS})
endfunction()

# troupe_module(NAME FOLDER FOR TARGET)
# A library in lib/troupe that TARGET loads on first use, of the folder's .cc files and with its exports.map. It is a
# shared one, since that has a name of its own, by which the loader can be asked whether it is loaded.
function(troupe_module name folder for user)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/exports.map)
  add_library(${name} SHARED ${sources})
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/troupe)
  troupe_group_sources(${name})
  add_dependencies(${user} ${name})
  set_property(GLOBAL APPEND PROPERTY TROUPE_MODULES ${name})
endfunction()

# troupe_proto_library(NAME file.proto...)
function(troupe_proto_library name)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  set(sources)
  foreach(definition ${ARGN})
    file(RELATIVE_PATH stem ${PROJECT_SOURCE_DIR} ${definition})
    string(REGEX REPLACE "proto$" "pb" stem ${generated}/${stem})
    add_custom_command(OUTPUT ${stem}.cc ${stem}.h DEPENDS ${definition}
      COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --cpp_out=${generated} ${definition})
    list(APPEND sources ${stem}.cc)
    string(APPEND headers "#include \"${stem}.h\"\n")
    list(LENGTH sources number)
    foreach(table schemas file_default_instances)
      string(APPEND bodies "#undef ${table}\n#define ${table} ${table}_${number}\n")
    endforeach()
    string(APPEND bodies "#include \"${stem}.cc\"\n")
  endforeach()
  # One file is quicker, once each part has its own names for the tables that protoc names alike. Later releases have
  # other such names.
  if(CMAKE_UNITY_BUILD AND Protobuf_VERSION VERSION_LESS 3.22)
    string(REPLACE "${generated}/" "" whole "${headers}${bodies}")
    file(CONFIGURE OUTPUT ${generated}/${name}.cc CONTENT "${whole}" @ONLY)
    set_source_files_properties(${sources} PROPERTIES HEADER_FILE_ONLY ON)
    list(APPEND sources ${generated}/${name}.cc)
  endif()
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf)
  target_compile_options(${name} PRIVATE -O1 -w)
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
endfunction()
