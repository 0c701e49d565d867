troupe_library(troupe_client SOURCES cpp/*.cc c/*.cc c/*/*.cc USES troupe_cluster)
target_include_directories(troupe_client PUBLIC include)

# The shared library exports only what exports.map lists.
set(alias_writer ${PROJECT_SOURCE_DIR}/cmake/WriteSymbolAliases.cmake)
add_custom_command(OUTPUT aliases.c DEPENDS troupe_client ${alias_writer} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DARCHIVE=$<TARGET_FILE:troupe_client> -DOUTPUT=aliases.c -P ${alias_writer})
add_library(troupe SHARED ${CMAKE_CURRENT_BINARY_DIR}/aliases.c)
add_library(Troupe::troupe ALIAS troupe)
target_link_libraries(troupe
  PRIVATE -Wl,--whole-archive troupe_client -Wl,--no-whole-archive
  PUBLIC absl::inlined_vector absl::statusor absl::strings)
target_compile_features(troupe INTERFACE cxx_std_20)
target_include_directories(troupe PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
  $<BUILD_INTERFACE:${TROUPE_FORWARDING_HEADERS}>)
target_link_options(troupe PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined LINKER:-Bsymbolic-functions)
set_target_properties(troupe PROPERTIES
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
# For a link to the library in another folder, $ORIGIN is that folder, so the whole path is given too.
troupe_isolate(troupe $ORIGIN/${TROUPE_PRIVATE_FOLDER} ${TROUPE_PRIVATE_LIBRARIES})

add_subdirectory(serve)

troupe_library(troupe_commands SOURCES cli/*.cc cli/doctor/*.cc cli/model/*.cc USES troupe_client JsonCpp::JsonCpp OPTIONS ${TROUPE_QUICK_BUILD})
set_source_files_properties(cli/command.cc PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")

add_executable(troupe_serve cli/main/troupe_serve.cc)
target_link_libraries(troupe_serve PRIVATE troupe_commands troupe_serving)
set_target_properties(troupe_serve PROPERTIES OUTPUT_NAME troupe-serve)

add_executable(troupe_cli cli/main/troupe.cc)
target_link_libraries(troupe_cli PRIVATE troupe_commands)
set_target_properties(troupe_cli PROPERTIES OUTPUT_NAME troupe)
# Loading Abseil's thirty shared libraries would take a sixth of the program's start. mold prefers these archives, as
# they come first, and then drops the libraries.
if(MOLD AND Protobuf_VERSION VERSION_LESS 3.22)  # Later ones need the shared Abseil themselves.
  get_target_property(absl_library absl::status LOCATION)
  cmake_path(GET absl_library PARENT_PATH absl_folder)
  file(GLOB absl_archives ${absl_folder}/libabsl_*.a)
  target_link_options(troupe_cli PRIVATE ${absl_archives})
endif()
troupe_carry_libraries(troupe_cli)
troupe_carry_libraries(troupe_serve)

add_subdirectory(python)
