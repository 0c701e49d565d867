# Control code is mostly CAF and protobuf templates, and is not on a step's path.
troupe_library(troupe_actors USES troupe_executor troupe_partition)
target_link_libraries(troupe_actors PRIVATE ${CAF_IO_LIBRARY} ${CAF_CORE_LIBRARY} OpenSSL::SSL)
set_source_files_properties(actor_runtime.cc actor_transport.cc caf_streams.cc master.cc worker.cc PROPERTIES COMPILE_OPTIONS -O1)
