#ifndef TROUPE_ACTORS_MASTER_MEMBERSHIP_H_
#define TROUPE_ACTORS_MASTER_MEMBERSHIP_H_

#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "runtime/core/status.h"
#include "runtime/messaging/transport.h"

namespace troupe {

// The workers that a master knows, in the order of job, task and device. One
// that is lost stays listed until another takes its name. Not thread-safe.
class Membership {
 public:
  struct Member {
    std::string job;
    int task = 0;
    pb::WorkerRef ref;
    int pid = 0;
    pb::DeviceDescription description;
    absl::Status loss;  // Why it was lost; OK while it is ready.
  };

  // Returns the names of the new devices.
  absl::StatusOr<std::vector<std::string>> Join(const pb::JoinRequest& join);
  void LoseHost(HostId host, const absl::Status& reason);

  const std::vector<Member>& members() const { return members_; }
  const Member* Find(Endpoint endpoint) const;
  const Member* Find(const std::string& device) const;

 private:
  std::vector<Member> members_;
};

std::string FullDeviceName(const std::string& job, int task, int index);

// How users choose a kind of device. A plug-in's path follows the last.
inline constexpr char kCpuChoice[] = "cpu";
inline constexpr char kGpuChoice[] = "gpu";
inline constexpr char kPluginChoice[] = "pjrt:";

// Any device meets an empty choice. A plug-in is known by its file's name,
// since machines may keep it in different folders.
bool MeetsChoice(const pb::DeviceDescription& device, absl::string_view choice);

// FAILED_PRECONDITION, with the remedy, if some of `devices` do not meet the
// choice and fewer than `needed` do.
absl::Status CheckChoice(const std::vector<pb::DeviceDescription>& devices,
                         absl::string_view choice, int64_t needed);

}  // namespace troupe

#endif  // TROUPE_ACTORS_MASTER_MEMBERSHIP_H_
