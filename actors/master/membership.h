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
    int64_t memory_bytes = 0;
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

}  // namespace troupe

#endif  // TROUPE_ACTORS_MASTER_MEMBERSHIP_H_
