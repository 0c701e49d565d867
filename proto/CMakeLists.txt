file(GLOB definitions CONFIGURE_DEPENDS *.proto)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
set(sources)
foreach(definition ${definitions})
  cmake_path(GET definition STEM name)
  set(stem ${PROJECT_BINARY_DIR}/generated/proto/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR}/generated ${definition}
    DEPENDS ${definition})
  list(APPEND sources ${stem}.pb.cc)
endforeach()

add_library(troupe_proto STATIC ${sources})
target_link_libraries(troupe_proto PUBLIC protobuf::libprotobuf)
target_compile_options(troupe_proto PRIVATE -O1 -w)
