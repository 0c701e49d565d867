#ifndef TROUPE_PARTITION_PLACE_DEVICE_NAME_H_
#define TROUPE_PARTITION_PLACE_DEVICE_NAME_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/core/status.h"

namespace troupe {

// A device as passes see it.
struct DeviceInfo {
  std::string name;          // In full.
  uint64_t incarnation = 0;  // Differs for each process that ever had the name.
  int64_t memory_bytes = 0;  // Zero if it is not known.
  // Its name says CPU all the same, so that nothing that is stored depends on
  // the kind of device. It also answers to that name with GPU for its type.
  bool is_accelerator = false;
};

// "/job:worker/replica:0/task:1/device:CPU:0", any part of which may be open.
struct DeviceName {
  // Also takes the old forms "/cpu:0" and "/gpu:0", and "*" for an open part.
  static absl::StatusOr<DeviceName> Parse(absl::string_view text);

  std::string ToString() const;

  // Whether some device could have both names.
  bool IsCompatibleWith(const DeviceName& other) const;

  // Whether it picks a GPU by its number among those of all tasks.
  bool IsNumberedGpu() const { return type == "GPU" && index && !task; }

  // Fills the open parts from `other`.
  void FillFrom(const DeviceName& other);

  std::optional<std::string> job;
  std::optional<int> replica;
  std::optional<int> task;
  std::optional<std::string> type;
  std::optional<int> index;
};

// The devices of a session, the default one first. It never changes once it is
// made, so any thread may use it.
class DeviceSet {
 public:
  // If `replica_size` is not zero, a graph describes only so many of the
  // devices, and the rest are for its copies.
  explicit DeviceSet(std::vector<DeviceInfo> devices, int replica_size = 0);

  int size() const { return static_cast<int>(devices_.size()); }
  const DeviceInfo& operator[](int index) const { return devices_[index]; }
  const DeviceName& parsed(int index) const { return parsed_[index]; }

  // As DeviceName::Parse, but the job "localhost", which a graph gets from
  // being built in one process, means the default device's job. That one
  // process had all the GPUs, so a request for one loses its task.
  absl::StatusOr<DeviceName> ParseRequest(absl::string_view text) const;

  // Whether a device satisfies `request`. Any accelerator counts as a GPU, and
  // "/device:GPU:k" without a task is the k-th of them in the first replica.
  bool Meets(int index, const DeviceName& request) const;

  // The first device that satisfies `request`.
  std::optional<int> FirstMatch(const DeviceName& request) const;

  // The device with this full name.
  std::optional<int> IndexOf(absl::string_view name) const;

 private:
  std::vector<DeviceInfo> devices_;
  std::vector<DeviceName> parsed_;
  int replica_size_;
};

}  // namespace troupe

#endif  // TROUPE_PARTITION_PLACE_DEVICE_NAME_H_
