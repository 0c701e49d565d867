// How much of its machine a process may use. A container or a scheduler narrows
// that by the affinity mask, or by a cgroup of version 1 or 2.
#ifndef TROUPE_RUNTIME_DEVICE_MACHINE_H_
#define TROUPE_RUNTIME_DEVICE_MACHINE_H_

#include <bitset>
#include <cstdint>
#include <string>

#include "absl/types/span.h"

namespace troupe {

// All is plain data, so that the processes of a machine can compare theirs.
struct MachineLimits {
  static constexpr int kMostCores = 8192;

  // The tightest limit of a cgroup and its parents.
  struct OfCgroup {
    double most = 0;      // Zero: it has none.
    uint64_t cgroup = 0;  // Tells the one that sets it from others.
  };

  // This thread's cores, and this process's cgroups as they were when it first
  // asked.
  static MachineLimits OfThisProcess();

  // Reads the cgroups anew from /proc/self, with `root` before every path.
  static MachineLimits Read(const std::string& root = "");

  std::bitset<kMostCores> cores;  // The affinity mask.
  int64_t memory_bytes = 0;       // The machine's.
  OfCgroup quota;                 // In cores.
  OfCgroup memory_limit;          // In bytes.
};

struct MachineShare {
  int cores = 1;
  int64_t memory_bytes = 0;
};

// What falls to a process, if each limit is divided evenly among those of `all`
// who are under it. `all` includes `own`.
MachineShare ShareOf(const MachineLimits& own,
                     absl::Span<const MachineLimits> all);

// The share of a process that is alone.
int AvailableCores();
int64_t AvailableMemory();

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_MACHINE_H_
