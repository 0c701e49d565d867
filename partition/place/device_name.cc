#include "partition/place/device_name.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace troupe {
namespace {

bool ParseNumber(absl::string_view text, std::optional<int>& number) {
  return text == "*" ||
         (absl::SimpleAtoi(text, &number.emplace()) && *number >= 0);
}

bool ParsePart(absl::string_view part, DeviceName& name) {
  std::vector<absl::string_view> words = absl::StrSplit(part, ':');
  const std::string key = absl::AsciiStrToUpper(words[0]);
  if (words.size() < 2 || words[1].empty()) return false;
  if (words.size() == 2 && key == "JOB") {
    if (words[1] != "*") name.job = std::string(words[1]);
    return true;
  }
  if (words.size() == 2 && (key == "REPLICA" || key == "TASK")) {
    return ParseNumber(words[1], key == "TASK" ? name.task : name.replica);
  }
  if (key == "DEVICE") {
    words.erase(words.begin());
  } else if (key != "CPU" && key != "GPU") {
    return false;
  }
  if (words[0] != "*") name.type = absl::AsciiStrToUpper(words[0]);
  return words.size() == 1 ||
         (words.size() == 2 && ParseNumber(words[1], name.index));
}

template <typename T>
bool Agree(const std::optional<T>& a, const std::optional<T>& b) {
  return !a || !b || *a == *b;
}

}  // namespace

absl::StatusOr<DeviceName> DeviceName::Parse(absl::string_view text) {
  DeviceName name;
  for (absl::string_view part : absl::StrSplit(text, '/', absl::SkipEmpty())) {
    if (!ParsePart(part, name)) {
      return InvalidArgument(
          "'", text,
          "' is not a device name such as /job:worker/task:1/device:CPU:0");
    }
  }
  return name;
}

std::string DeviceName::ToString() const {
  std::string text;
  if (job) absl::StrAppend(&text, "/job:", *job);
  if (replica) absl::StrAppend(&text, "/replica:", *replica);
  if (task) absl::StrAppend(&text, "/task:", *task);
  if (type || index)
    absl::StrAppend(&text, "/device:", type.value_or("*"), ":",
                    index ? absl::StrCat(*index) : "*");
  return text;
}

bool DeviceName::IsCompatibleWith(const DeviceName& other) const {
  return Agree(task, other.task) && Agree(index, other.index) &&
         Agree(replica, other.replica) && Agree(job, other.job) &&
         Agree(type, other.type);
}

void DeviceName::FillFrom(const DeviceName& other) {
  if (!job) job = other.job;
  if (!replica) replica = other.replica;
  if (!task) task = other.task;
  if (!type) type = other.type;
  if (!index) index = other.index;
}

DeviceSet::DeviceSet(std::vector<DeviceInfo> devices, int replica_size)
    : devices_(std::move(devices)),
      replica_size_(replica_size > 0 ? std::min(replica_size, size())
                                     : size()) {
  for (const DeviceInfo& device : devices_)
    parsed_.push_back(DeviceName::Parse(device.name).value_or(DeviceName()));
}

absl::StatusOr<DeviceName> DeviceSet::ParseRequest(
    absl::string_view text) const {
  TROUPE_ASSIGN_OR_RETURN(DeviceName name, DeviceName::Parse(text));
  if (name.job != "localhost" || parsed_.empty()) return name;
  name.job = parsed_[0].job;
  if (name.type == "GPU" && name.task == 0 &&
      std::ranges::any_of(devices_, &DeviceInfo::is_accelerator))
    name.task.reset();
  return name;
}

bool DeviceSet::Meets(int index, const DeviceName& request) const {
  if (request.type != "GPU") return request.IsCompatibleWith(parsed_[index]);
  if (request.IsNumberedGpu()) return FirstMatch(request) == index;
  DeviceName as_gpu = parsed_[index];
  as_gpu.type = "GPU";
  return devices_[index].is_accelerator && request.IsCompatibleWith(as_gpu);
}

std::optional<int> DeviceSet::FirstMatch(const DeviceName& request) const {
  if (request.IsNumberedGpu()) {
    DeviceName any_gpu = request;
    any_gpu.index.reset();
    for (int index = 0, number = 0; index < replica_size_; ++index) {
      if (Meets(index, any_gpu) && number++ == *request.index) return index;
    }
    return std::nullopt;
  }
  for (int index = 0; index < size(); ++index) {
    if (Meets(index, request)) return index;
  }
  return std::nullopt;
}

std::optional<int> DeviceSet::IndexOf(absl::string_view name) const {
  for (int index = 0; index < size(); ++index) {
    if (devices_[index].name == name) return index;
  }
  return std::nullopt;
}

}  // namespace troupe
