#include "runtime/pjrt/find_plugin.h"

#include "runtime/io/installed_library.h"

namespace troupe {

absl::StatusOr<std::string> FindCpuPlugin() {
  return FindPipLibrary({.title = "XLA's CPU plug-in",
                         .variable = "TROUPE_CPU_PLUGIN",
                         .parent = "xla_plugins",
                         .package = "xla_cpu_pjrt",
                         .file = "xla_cpu_pjrt.so",
                         .requirement = "xla-cpu-pjrt==0.0.1"});
}

absl::StatusOr<std::string> FindGpuPlugin() {
  return FindPipLibrary({.title = "the CUDA plug-in that device=gpu needs",
                         .variable = "TROUPE_GPU_PLUGIN",
                         .parent = "jax_plugins",
                         .package = "xla_cuda",
                         .file = "xla_cuda_plugin.so",
                         .requirement = "'jax-cuda13-plugin[with-cuda]'"});
}

}  // namespace troupe
