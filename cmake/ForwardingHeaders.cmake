# Headers that a release installed and that have moved since. Each old path stays, as a header that includes the new one.

set(TROUPE_FORWARDING_HEADERS ${PROJECT_BINARY_DIR}/forwarding_headers)

# A header at `old_path` that includes the headers after it.
function(troupe_forward_header old_path)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"\n")
  string(JOIN "" includes ${ARGN})
  file(CONFIGURE OUTPUT ${TROUPE_FORWARDING_HEADERS}/${old_path} CONTENT "${includes}")
endfunction()

function(troupe_forward_headers old_folder new_folder)
  foreach(header ${ARGN})
    troupe_forward_header(${old_folder}/${header} ${new_folder}/${header})
  endforeach()
endfunction()

# From 0.1.0. Some of its headers also reached others that their successors hide.
foreach(header cluster.h graph.h jobs.h session.h)
  troupe_forward_header(client/${header} troupe/${header} runtime/messaging/transport.h)
endforeach()
troupe_forward_header(cluster/cluster_options.h cluster/launch/cluster_options.h runtime/messaging/transport.h)
troupe_forward_header(runtime/executor/custom_ops.h runtime/executor/custom_op_registry.h runtime/graph/ops/op_registry.h)
troupe_forward_headers(client troupe callable.h delegate.h)
troupe_forward_headers(runtime/core runtime/device allocator.h kernel.h kernel_registry.h resource.h)
troupe_forward_header(runtime/core/device.h runtime/device/cpu_device.h)
troupe_forward_headers(runtime/core runtime/messaging transport.h)
troupe_forward_headers(runtime/graph runtime/graph/codec import_options.h)
troupe_forward_headers(runtime/graph runtime/graph/ops op_registry.h op_schema.h)
troupe_forward_headers(runtime/io runtime/io/model signature.h)
