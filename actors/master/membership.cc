#include "actors/master/membership.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace troupe {
namespace {

absl::string_view PluginFileName(absl::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

std::string ChoiceThatGives(const pb::DeviceDescription& device) {
  if (device.is_gpu()) return kGpuChoice;
  if (!device.plugin().empty()) return kPluginChoice + device.plugin();
  return device.is_accelerator() ? device.kind() : kCpuChoice;
}

}  // namespace

bool MeetsChoice(const pb::DeviceDescription& device,
                 absl::string_view choice) {
  if (choice == kCpuChoice) return !device.is_accelerator();
  if (choice == kGpuChoice) return device.is_gpu();
  if (!absl::ConsumePrefix(&choice, kPluginChoice)) return choice.empty();
  return !device.plugin().empty() &&
         PluginFileName(device.plugin()) == PluginFileName(choice);
}

absl::Status CheckChoice(const std::vector<pb::DeviceDescription>& devices,
                         absl::string_view choice, int64_t needed) {
  int64_t meeting = 0;
  std::set<std::string> others;
  for (const pb::DeviceDescription& device : devices) {
    if (MeetsChoice(device, choice)) {
      ++meeting;
    } else {
      others.insert(ChoiceThatGives(device));
    }
  }
  if (others.empty() || meeting >= needed) return absl::OkStatus();
  return FailedPrecondition(
      "device=", choice, " is asked for, but ",
      meeting == 0
          ? "the workers"
          : absl::StrCat("only ", meeting, " of the ", needed,
                         " workers that are needed can have it; the others"),
      " were started with device=", absl::StrJoin(others, " or "),
      "; ask for that or for none, or start them anew, as with the --device of "
      "'troupe up' and 'troupe worker'");
}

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
    Member& member = members_.emplace_back(
        Member{.job = job, .task = task, .pid = join.pid()});
    if (index < join.description_size())
      member.description = join.description(index);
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
