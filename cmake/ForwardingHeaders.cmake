# Headers that a release installed and that have moved since. Each old path stays, as a header that includes the new one.

set(TROUPE_FORWARDING_HEADERS ${PROJECT_BINARY_DIR}/forwarding_headers)

function(troupe_forward_headers old_folder new_folder)
  foreach(header ${ARGN})
    file(CONFIGURE OUTPUT ${TROUPE_FORWARDING_HEADERS}/${old_folder}/${header}
      CONTENT "#include \"${new_folder}/${header}\"\n")
  endforeach()
endfunction()

# From 0.1.0.
troupe_forward_headers(client troupe callable.h cluster.h delegate.h graph.h jobs.h session.h)
troupe_forward_headers(cluster cluster/launch cluster_options.h)
troupe_forward_headers(runtime/core runtime/device allocator.h device.h kernel.h kernel_registry.h resource.h)
troupe_forward_headers(runtime/core runtime/messaging transport.h)
troupe_forward_headers(runtime/graph runtime/graph/codec import_options.h)
troupe_forward_headers(runtime/graph runtime/graph/ops op_registry.h op_schema.h)
troupe_forward_headers(runtime/io runtime/io/model signature.h)
