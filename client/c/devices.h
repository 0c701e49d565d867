// The devices that a C program sees.
#ifndef TROUPE_CLIENT_C_DEVICES_H_
#define TROUPE_CLIENT_C_DEVICES_H_

#include <string>
#include <vector>

#include "client/c/status.h"
#include "troupe/session.h"

struct TF_DeviceList {
  std::vector<std::string> names;
  std::vector<int64_t> gpu_bytes;  // The memory of the GPUs, which come last.
};

namespace troupe::pb {
class GraphDef;
}  // namespace troupe::pb

namespace troupe::c {

// NOT_FOUND for a device_count of no CPUs, as in TensorFlow.
absl::Status CheckCpuCount(int cpus);

// What ConfigProto's device_count makes of a cluster in this process. As in
// TensorFlow, a task's CPUs are several names for the same cores, and the count
// does not reach workers elsewhere.
struct DeviceView {
  static absl::StatusOr<DeviceView> For(const TF_SessionOptions& options);

  // The options for the session beneath.
  SessionOptions Apply(SessionOptions options) const;

  // Makes requests for a task's further CPUs into ones for its first.
  void Translate(pb::GraphDef& graph) const;

  TF_DeviceList List(const Session& session) const;

  int cpus = 1;  // Of each task.
  bool forbids_gpus = false;
  // No cluster was named, so the job is listed as TensorFlow's "localhost".
  bool is_localhost = false;
};

}  // namespace troupe::c

#endif  // TROUPE_CLIENT_C_DEVICES_H_
