#include "proto/xla.pb.h"
#include "runtime/pjrt/plugin.h"

namespace troupe {

std::string CompileOptionsFor(int device_id) {
  pb::XlaCompileOptions options;
  pb::XlaBuildOptions& build = *options.mutable_executable_build_options();
  build.set_device_ordinal(-1);  // The assignment says which.
  build.set_num_replicas(1);
  build.set_num_partitions(1);
  pb::XlaDeviceAssignment& assignment = *build.mutable_device_assignment();
  assignment.set_replica_count(1);
  assignment.set_computation_count(1);
  assignment.add_computation_devices()->add_replica_device_ids(device_id);
  // The fast forms of minimum and maximum lose NaNs.
  for (const char* flag :
       {"xla_cpu_enable_fast_min_max", "xla_gpu_enable_fast_min_max"})
    (*options.mutable_env_option_overrides())[flag].set_bool_field(false);
  return options.SerializeAsString();
}

}  // namespace troupe
