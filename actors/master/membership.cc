#include "actors/master/membership.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"

namespace troupe {

std::string FullDeviceName(const std::string& job, int task, int index) {
  return absl::StrCat("/job:", job, "/replica:0/task:", task,
                      "/device:CPU:", index);
}

absl::StatusOr<std::vector<std::string>> Membership::Join(
    const pb::JoinRequest& join) {
  const std::string job = join.job().empty() ? "worker" : join.job();
  if (join.task() < 0 || !std::all_of(job.begin(), job.end(), [](char c) {
        return absl::ascii_isalnum(c) || c == '_';
      })) {
    return InvalidArgument(
        "a job's name has only letters, digits and '_', and a task is not "
        "negative");
  }
  int task = join.task();
  const auto in_task = [&](const Member& member) {
    return member.job == job && member.task == task;
  };
  const auto is_taken = [&] {
    return std::any_of(members_.begin(), members_.end(),
                       [&](const Member& member) {
                         return in_task(member) && member.loss.ok();
                       });
  };
  while (!join.has_task() && is_taken()) ++task;
  if (is_taken())
    return AlreadyExists("/job:", job, "/task:", task,
                         " is already in the cluster; choose another task");
  std::erase_if(members_, in_task);

  std::vector<std::string> names;
  for (int index = 0; index < join.worker_size(); ++index) {
    Member& member =
        members_.emplace_back(Member{.job = job,
                                     .task = task,
                                     .pid = join.pid(),
                                     .memory_bytes = join.memory_bytes()});
    member.ref.set_device(names.emplace_back(FullDeviceName(job, task, index)));
    member.ref.set_endpoint(join.worker(index));
    member.ref.set_address(join.address());
    member.ref.set_limits_memory(join.limits_memory());
  }
  // Nodes that ask for no device go to the first, which should not be a
  // parameter server.
  const auto rank = [](const Member& member) {
    return std::tuple(member.job != "worker", member.job, member.task);
  };
  std::stable_sort(
      members_.begin(), members_.end(),
      [&](const Member& a, const Member& b) { return rank(a) < rank(b); });
  return names;
}

void Membership::LoseHost(HostId host, const absl::Status& reason) {
  for (Member& member : members_) {
    if (HostOf(member.ref.endpoint()) == host) member.loss = reason;
  }
}

const Membership::Member* Membership::Find(Endpoint endpoint) const {
  const auto found = std::find_if(
      members_.begin(), members_.end(),
      [&](const Member& member) { return member.ref.endpoint() == endpoint; });
  return found != members_.end() ? &*found : nullptr;
}

const Membership::Member* Membership::Find(const std::string& device) const {
  const auto found = std::find_if(
      members_.begin(), members_.end(),
      [&](const Member& member) { return member.ref.device() == device; });
  return found != members_.end() ? &*found : nullptr;
}

}  // namespace troupe
