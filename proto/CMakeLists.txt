file(GLOB definitions CONFIGURE_DEPENDS *.proto)
troupe_proto_library(troupe_proto ${definitions})
