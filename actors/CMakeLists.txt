troupe_library(troupe_actors SOURCES *.cc */*.cc USES troupe_executor troupe_partition)
target_link_libraries(troupe_actors PRIVATE ${CAF_IO_LIBRARY} ${CAF_CORE_LIBRARY} OpenSSL::SSL)
# Mostly CAF templates, which take twice as long at -O2 and gain little.
set_source_files_properties(actor_runtime.cc network/actor_transport.cc PROPERTIES COMPILE_OPTIONS -O1)
# spdlog is used as headers alone, since loading its libraries would slow every start.
set_source_files_properties(log.cc PROPERTIES COMPILE_OPTIONS -O1 COMPILE_DEFINITIONS FMT_HEADER_ONLY)
