# What only troupe-serve links, so that no other program loads gRPC.
file(GLOB serving_definitions CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/proto/serving/*.proto)
troupe_proto_library(troupe_serving_proto ${serving_definitions})
target_link_libraries(troupe_serving_proto PUBLIC troupe_proto)

troupe_library(troupe_serving SOURCES *.cc */*.cc */*/*.cc GROUPS "http|grpc|dashboard"
  USES troupe_client troupe_serving_proto ${PROMETHEUS-CPP-CORE_LIBRARY})
target_link_libraries(troupe_serving PRIVATE ${GRPC_LIBRARIES} OpenSSL::SSL ZLIB::ZLIB)
target_include_directories(troupe_serving SYSTEM PRIVATE ${BOOST_INCLUDE_DIR} ${RAPIDJSON_INCLUDE_DIR})

# The dashboard's files go into the program, as the entries of a table in dashboard/dashboard.cc.
file(GLOB page_files CONFIGURE_DEPENDS dashboard/page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
set(page_table "")
foreach(path ${page_files})
  cmake_path(GET path FILENAME name)
  file(READ ${path} contents)
  string(APPEND page_table "{\"${name}\", R\"troupe_page(${contents})troupe_page\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/dashboard_page.inc CONTENT "@page_table@" @ONLY)
target_link_libraries(troupe_serving PRIVATE JsonCpp::JsonCpp OpenSSL::Crypto)
