#include "runtime/io/event_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "proto/event.pb.h"
#include "runtime/core/status.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

pb::Event EventNow() {
  const std::chrono::duration<double> now =
      std::chrono::system_clock::now().time_since_epoch();
  pb::Event event;
  event.set_wall_time(now.count());
  return event;
}

}  // namespace

absl::StatusOr<std::unique_ptr<EventWriter>> EventWriter::Create(
    const std::string& folder, const FileSystem& disk,
    const std::string& name_suffix) {
  pb::Event first = EventNow();
  first.set_file_version("brain.Event:2");
  // TensorBoard reads files in the order of their names.
  const std::string path =
      std::filesystem::path(folder) /
      absl::StrFormat("events.out.tfevents.%.6f.%d%s", first.wall_time(),
                      getpid(), name_suffix);
  TROUPE_RETURN_IF_ERROR(disk.MakeFolder(ParentFolder(path)));
  TROUPE_ASSIGN_OR_RETURN(
      std::unique_ptr<OpenFile> file,
      OpenFile::Open(disk, path, O_WRONLY | O_CREAT | O_APPEND));
  std::unique_ptr<EventWriter> writer(
      new EventWriter(disk, path, std::move(file)));
  TROUPE_RETURN_IF_ERROR(writer->WriteRecord(first.SerializeAsString()));
  return writer;
}

EventWriter::~EventWriter() { disk_.WarnIfFailed(file_->Sync()); }

absl::Status EventWriter::WriteScalars(
    int64_t step, const std::vector<std::pair<std::string, float>>& scalars) {
  pb::Event event = EventNow();
  event.set_step(step);
  for (const auto& [tag, value] : scalars) {
    pb::Summary::Value& scalar = *event.mutable_summary()->add_value();
    scalar.set_tag(tag);
    scalar.set_simple_value(value);
  }
  return WriteRecord(event.SerializeAsString());
}

absl::Status EventWriter::WriteSummary(int64_t step,
                                       const std::string& summary) {
  pb::Event event = EventNow();
  event.set_step(step);
  if (!event.mutable_summary()->ParseFromString(summary))
    return InvalidArgument("the string is no serialized Summary");
  return WriteRecord(event.SerializeAsString());
}

absl::Status EventWriter::WriteGraph(int64_t step, const std::string& graph) {
  pb::Event event = EventNow();
  event.set_step(step);
  event.set_graph_def(graph);
  return WriteRecord(event.SerializeAsString());
}

absl::Status EventWriter::WriteEvent(const std::string& event) {
  if (!pb::Event().ParseFromString(event))
    return InvalidArgument("the string is no serialized Event");
  return WriteRecord(event);
}

absl::Status EventWriter::WriteRecord(const std::string& payload) {
  const auto checked = [](absl::string_view bytes) {
    return absl::StrCat(bytes, BytesOfValue(Crc32c().Add(bytes).Masked()));
  };
  return file_->Write(checked(BytesOfValue(uint64_t{payload.size()})) +
                      checked(payload));
}

}  // namespace troupe
