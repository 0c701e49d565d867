#ifndef TROUPE_RUNTIME_IO_EVENT_FILE_H_
#define TROUPE_RUNTIME_IO_EVENT_FILE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/io/file_system.h"

namespace troupe {

// Writes events for TensorBoard to show. One thread at a time may use it.
class EventWriter {
 public:
  // Starts a new file in `folder`, which is made if it is missing. TensorBoard
  // reads a folder's files as one run, so a resumed job continues its curves.
  static absl::StatusOr<std::unique_ptr<EventWriter>> Create(
      const std::string& folder, const FileSystem& disk = FileSystem::Local(),
      const std::string& name_suffix = "");

  EventWriter(const EventWriter&) = delete;
  EventWriter& operator=(const EventWriter&) = delete;
  ~EventWriter();  // Puts the file on disk, or warns that it cannot.

  // Appends values by their tags, in one write that readers see at once.
  absl::Status WriteScalars(
      int64_t step, const std::vector<std::pair<std::string, float>>& scalars);
  // The same for a serialized Summary, GraphDef or whole Event. Bytes that are
  // no Summary or Event are INVALID_ARGUMENT.
  absl::Status WriteSummary(int64_t step, const std::string& summary);
  absl::Status WriteGraph(int64_t step, const std::string& graph);
  absl::Status WriteEvent(const std::string& event);

  // Puts the file on disk.
  absl::Status Sync() { return file_->Sync(); }

  const std::string& path() const { return path_; }

 private:
  EventWriter(const FileSystem& disk, std::string path,
              std::unique_ptr<OpenFile> file)
      : disk_(disk), path_(std::move(path)), file_(std::move(file)) {}

  absl::Status WriteRecord(const std::string& payload);

  const FileSystem& disk_;
  std::string path_;
  std::unique_ptr<OpenFile> file_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_EVENT_FILE_H_
