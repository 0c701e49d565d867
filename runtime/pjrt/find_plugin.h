// Finding the PJRT plug-ins that pip has installed, as FindPipLibrary does.
#ifndef TROUPE_RUNTIME_PJRT_FIND_PLUGIN_H_
#define TROUPE_RUNTIME_PJRT_FIND_PLUGIN_H_

#include <string>

#include "absl/status/statusor.h"

namespace troupe {

// Both give an absolute path, or FAILED_PRECONDITION with what to install.
absl::StatusOr<std::string> FindCpuPlugin();  // Or TROUPE_CPU_PLUGIN's.
absl::StatusOr<std::string> FindGpuPlugin();  // Or TROUPE_GPU_PLUGIN's.

}  // namespace troupe

#endif  // TROUPE_RUNTIME_PJRT_FIND_PLUGIN_H_
