#include "cluster/training/prepare/job.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/launch/cluster_options.h"
#include "cluster/launch/device_source.h"
#include "runtime/core/status.h"
#include "runtime/io/file_system.h"
#include "runtime/io/proto_file.h"
#include "runtime/io/user_path.h"

namespace troupe {
namespace {

using google::protobuf::TextFormat;

constexpr char kFieldPayload[] = "troupe/job_field";

// Each path that the job gives, after the name of its field.
std::vector<std::pair<std::string, std::string*>> PathsOf(pb::Job& job) {
  std::vector<std::pair<std::string, std::string*>> paths = {
      {"model", job.mutable_model()},
      {"output", job.mutable_output()},
      {"tensorboard", job.mutable_tensorboard()}};
  if (job.has_checkpoint())
    paths.emplace_back("checkpoint.dir",
                       job.mutable_checkpoint()->mutable_dir());
  const auto add_inputs = [&](const char* field, pb::Job::Step& step) {
    for (int i = 0; i < step.input_size(); ++i) {
      const std::string input = absl::StrCat(field, ".input[", i, "]");
      paths.emplace_back(input + ".file",
                         step.mutable_input(i)->mutable_file());
      paths.emplace_back(input + ".images",
                         step.mutable_input(i)->mutable_images());
    }
  };
  if (job.has_train()) add_inputs("train", *job.mutable_train());
  if (job.has_evaluate()) add_inputs("evaluate", *job.mutable_evaluate());
  if (job.has_predict()) {
    pb::Job::Step& step = *job.mutable_predict();
    add_inputs("predict", step);
    paths.emplace_back("predict.out", step.mutable_out());
    for (int i = 0; i < step.keep_size(); ++i) {
      const std::string field = absl::StrCat("predict.keep[", i, "]");
      paths.emplace_back(field, step.mutable_keep(i)->mutable_file());
      paths.emplace_back(field, step.mutable_keep(i)->mutable_images());
    }
  }
  std::erase_if(paths, [](const auto& path) { return path.second->empty(); });
  return paths;
}

// The line, from 1, of the field or else of the nearest one around it; 0 if
// there is none.
int LineOf(const std::string& path, absl::string_view field_path) {
  pb::Job job;
  TextFormat::ParseInfoTree root;
  if (!ReadTextProto(path, job, &root).ok()) return 0;
  int line = 0;
  const TextFormat::ParseInfoTree* tree = &root;
  const google::protobuf::Descriptor* type = pb::Job::descriptor();
  for (absl::string_view part : absl::StrSplit(field_path, '.')) {
    const std::vector<std::string> pieces =
        absl::StrSplit(part, absl::ByAnyChar("[]"));
    const auto* field = tree != nullptr && type != nullptr
                            ? type->FindFieldByName(pieces[0])
                            : nullptr;
    int index = -1;
    if (field == nullptr ||
        (field->is_repeated() &&
         (pieces.size() < 2 || !absl::SimpleAtoi(pieces[1], &index))))
      break;
    line = std::max(line, tree->GetLocation(field, index).line + 1);
    tree = tree->GetTreeForNested(field, index);
    type = field->message_type();
  }
  return line;
}

absl::Status CheckAndAnchor(const std::string& folder, pb::Job& job) {
  TROUPE_RETURN_IF_ERROR(CheckJobFields(job));
  for (const auto& [field, value] : PathsOf(job)) {
    absl::StatusOr<std::string> anchored = AbsoluteUserPath(*value, folder);
    if (!anchored.ok()) return BlameField(field, anchored.status());
    *value = *std::move(anchored);
  }
  const absl::StatusOr<std::string> device =
      ParseDeviceChoice(job.device(), folder);
  if (!device.ok()) return BlameField("device", device.status());
  job.set_device(*device);
  return absl::OkStatus();
}

absl::Status TakeOptionsOf(const ClusterOptions& cluster, pb::Job& job) {
  TROUPE_ASSIGN_OR_RETURN(
      const ClusterName name,
      ClusterName::Parse(cluster.cluster, cluster.split, cluster.device));
  if (cluster.split != 0 || (name.split != 0 && !job.has_split()))
    job.set_split(name.split);
  if (!cluster.device.empty() || job.device().empty())
    job.set_device(name.device);
  return absl::OkStatus();
}

}  // namespace

absl::Status BlameField(const std::string& field, const absl::Status& error) {
  absl::Status blamed = Annotate(error, field);
  blamed.SetPayload(kFieldPayload, absl::Cord(field));
  return blamed;
}

absl::Status WithSuffix(const absl::Status& error, const std::string& suffix) {
  absl::Status longer(error.code(), absl::StrCat(error.message(), suffix));
  error.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
    longer.SetPayload(name, value);
  });
  return longer;
}

std::string BlamedField(const absl::Status& error) {
  return std::string(error.GetPayload(kFieldPayload).value_or(absl::Cord()));
}

absl::Status LocateInJobFile(const std::string& path,
                             const absl::Status& error) {
  const absl::optional<absl::Cord> field = error.GetPayload(kFieldPayload);
  if (!field) return error;
  const int line = LineOf(path, std::string(*field));
  return absl::Status(
      error.code(), absl::StrCat(path, line > 0 ? absl::StrCat(":", line) : "",
                                 ": ", error.message()));
}

absl::StatusOr<pb::Job> ReadJob(const std::string& path) {
  pb::Job job;
  TROUPE_RETURN_IF_ERROR(ReadTextProto(path, job));
  if (job.ByteSizeLong() == 0)
    return InvalidArgument(path,
                           " is empty; a job names a model, a train step, a "
                           "batch_size and its epochs");
  TROUPE_RETURN_IF_ERROR(
      LocateInJobFile(path, CheckAndAnchor(ParentFolder(path), job)));
  return job;
}

absl::StatusOr<pb::Job> ReadJob(const std::string& path,
                                const ClusterOptions& cluster) {
  TROUPE_ASSIGN_OR_RETURN(pb::Job job, ReadJob(path));
  TROUPE_RETURN_IF_ERROR(TakeOptionsOf(cluster, job));
  return job;
}

absl::StatusOr<pb::Job> CompleteJob(pb::Job job,
                                    const ClusterOptions& cluster) {
  TROUPE_RETURN_IF_ERROR(CheckAndAnchor(".", job));
  TROUPE_RETURN_IF_ERROR(TakeOptionsOf(cluster, job));
  return job;
}

}  // namespace troupe
