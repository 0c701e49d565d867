// Finding the PJRT plug-ins that pip has installed.
//
// A variable of the environment may name the file. Otherwise the first of these
// site-packages folders that has one counts: the one that holds Troupe's wheel,
// those of the environment that holds the program or the library, those of a
// build tree's venv, and those of the python3 on the PATH.
//
// Nothing is loaded and nothing is remembered. The last place takes a run of
// Python, so a caller keeps the answer. Thread-safe.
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
