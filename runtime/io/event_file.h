#ifndef TROUPE_RUNTIME_IO_EVENT_FILE_H_
#define TROUPE_RUNTIME_IO_EVENT_FILE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace troupe {

// Writes scalars for TensorBoard to plot.
class EventWriter {
 public:
  // Starts a new file in `folder`, which is made if it is missing. TensorBoard
  // reads a folder's files as one run, so a resumed job continues its curves.
  static absl::StatusOr<std::unique_ptr<EventWriter>> Create(
      const std::string& folder);

  EventWriter(const EventWriter&) = delete;
  EventWriter& operator=(const EventWriter&) = delete;
  ~EventWriter();

  // Appends values by their tags, in one write that readers see at once.
  absl::Status WriteScalars(
      int64_t step, const std::vector<std::pair<std::string, float>>& scalars);

  const std::string& path() const { return path_; }

 private:
  EventWriter(std::string path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}

  absl::Status WriteRecord(const std::string& payload);

  std::string path_;
  int descriptor_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_EVENT_FILE_H_
