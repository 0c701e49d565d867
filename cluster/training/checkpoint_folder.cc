#include "cluster/training/checkpoint_folder.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "cluster/state/checkpoint_format.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/status.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/crc32c.h"
#include "runtime/io/output_file.h"
#include "runtime/io/proto_file.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormatVersion = 3;
constexpr int64_t kVersionWithoutBlocks = 2;
constexpr int kDefaultKeep = 3;
constexpr char kNamePrefix[] = "step-";
constexpr char kIndexSuffix[] = ".index";
constexpr char kDataSuffix[] = ".data-";
constexpr char kLockName[] = ".troupe-checkpoints.lock";

// The int64 vector under kJobHeaderKey. From kRows on it gives the order of the
// data. Version 1 ends before kKeepLastBatch. Version 3 is written only for a
// shuffle by blocks, whose sizes follow kHeaderSize.
enum HeaderField {
  kVersion,
  kStep,
  kModel,
  kRows,
  kBatchSize,
  kShuffle,
  kSeed,
  kKeepLastBatch,
  kHeaderSize
};

// The ranks of a run that was killed may take a moment to go.
constexpr auto kLockWait = std::chrono::seconds(5);

// Version 1 hashes the graph as this protobuf library serialises it, which
// another need not do alike.
void AddSerializedGraph(const Model& model, Crc32c& checksum) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream string_stream(&bytes);
    google::protobuf::io::CodedOutputStream stream(&string_stream);
    stream.SetSerializationDeterministic(true);
    model.meta_graph.graph_def().SerializeToCodedStream(&stream);
  }
  checksum.Add(bytes);
}

// Of the graph and the initial variables, whose index holds their checksums.
absl::StatusOr<int64_t> ChecksumOf(const Model& model, int64_t version) {
  Crc32c checksum;
  const auto& tags = model.meta_graph.meta_info_def().tags();
  if (version == 1 && model.constants.empty()) {
    AddSerializedGraph(model, checksum);
  } else if (version == 1) {
    TROUPE_ASSIGN_OR_RETURN(
        const Model whole,
        ReadModel(model.graph_file, {tags.begin(), tags.end()}));
    AddSerializedGraph(whole, checksum);
  } else {
    TROUPE_RETURN_IF_ERROR(AddProtoFile(model.graph_file, checksum));
    // The file may hold several graphs.
    for (const std::string& tag :
         std::set<std::string>(tags.begin(), tags.end()))
      checksum.Add(BytesOfValue(uint64_t{tag.size()})).Add(tag);
  }
  if (!model.variables_prefix.empty()) {
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor index,
        ReadWholeFile(model.variables_prefix + kIndexSuffix));
    checksum.Add({index.raw(), index.bytes()});
  }
  return checksum.Masked();
}

// A file named "step-N.SUFFIX".
struct StepFile {
  fs::path path;
  int64_t step = 0;
  std::string suffix;
};

absl::StatusOr<std::vector<StepFile>> ListFiles(const std::string& folder,
                                                const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const auto names, disk.List(folder));
  std::vector<StepFile> files;
  for (const std::string& name : names) {
    absl::string_view rest = name;
    StepFile file = {fs::path(folder) / name};
    if (!absl::ConsumePrefix(&rest, kNamePrefix) ||
        !absl::StrContains(rest, '.') ||
        !absl::SimpleAtoi(rest.substr(0, rest.find('.')), &file.step))
      continue;
    file.suffix = std::string(rest.substr(rest.find('.')));
    if (file.suffix.starts_with(kIndexSuffix) ||
        file.suffix.starts_with(kDataSuffix))
      files.push_back(std::move(file));
  }
  return files;
}

// A run that was killed leaves them, and they may be what fills the disk.
absl::Status RemoveTemporaryFiles(const std::string& folder,
                                  const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const auto files, ListFiles(folder, disk));
  for (const StepFile& file : files) {
    if (absl::StrContains(file.suffix, OutputFile::kTemporaryMark))
      TROUPE_RETURN_IF_ERROR(disk.Remove(file.path));
  }
  return absl::OkStatus();
}

// The index is written last, so only complete checkpoints have one.
std::set<int64_t, std::greater<>> NewestFirst(
    const std::vector<StepFile>& files) {
  std::set<int64_t, std::greater<>> steps;
  for (const StepFile& file : files) {
    if (file.suffix == kIndexSuffix) steps.insert(file.step);
  }
  return steps;
}

}  // namespace

absl::StatusOr<int64_t> ChecksumOfModel(const Model& model) {
  return ChecksumOf(model, kFormatVersion);
}

absl::StatusOr<std::unique_ptr<CheckpointFolder>> CheckpointFolder::Open(
    const pb::Job& job, const Model& model, const Data& data, Log log,
    const FileSystem& disk) {
  std::unique_ptr<CheckpointFolder> folder(new CheckpointFolder(model, disk));
  folder->folder_ = job.checkpoint().dir();
  folder->keep_ =
      job.checkpoint().keep() > 0 ? job.checkpoint().keep() : kDefaultKeep;
  TROUPE_ASSIGN_OR_RETURN(folder->model_checksum_,
                          ChecksumOf(model, kFormatVersion));
  const bool shuffle = !job.has_shuffle() || job.shuffle();
  folder->data_order_ = {data.rows, job.batch_size(), shuffle ? 1 : 0,
                         job.seed(), job.keep_last_batch() ? 1 : 0};
  folder->data_order_.insert(folder->data_order_.end(),
                             data.blocks_of_order.begin(),
                             data.blocks_of_order.end());
  folder->log_ = std::move(log);
  TROUPE_RETURN_IF_ERROR(disk.MakeFolder(folder->folder_));
  TROUPE_RETURN_IF_ERROR(folder->Lock());
  TROUPE_RETURN_IF_ERROR(RemoveTemporaryFiles(folder->folder_, disk));
  return folder;
}

CheckpointFolder::~CheckpointFolder() { disk_.WarnIfFailed(Finish()); }

// Troupe 0.1 locks only the folder, and NFS shares only a file's lock among
// hosts, so it takes both.
absl::Status CheckpointFolder::Lock() {
  TROUPE_ASSIGN_OR_RETURN(
      bool is_ours,
      folder_lock_.Acquire(folder_, FileLock::Kind::kFolder, kLockWait));
  if (is_ours) {
    const std::string path = fs::path(folder_) / kLockName;
    const absl::StatusOr<bool> locked =
        file_lock_.Acquire(path, FileLock::Kind::kPassingFile, kLockWait);
    if (absl::IsPermissionDenied(locked.status())) {
      // A folder in which no file can be made is only read.
      TROUPE_ASSIGN_OR_RETURN(const bool exists, disk_.Exists(path));
      if (!exists) return absl::OkStatus();
    }
    TROUPE_ASSIGN_OR_RETURN(is_ours, locked);
  }
  if (is_ours) return absl::OkStatus();
  return FailedPrecondition("another run is using ", folder_,
                            "; stop it, or choose another folder");
}

std::string CheckpointFolder::PrefixOf(int64_t step) const {
  return (fs::path(folder_) / absl::StrFormat("%s%09d", kNamePrefix, step))
      .string();
}

absl::Status CheckpointFolder::CheckHeader(const Tensor& header,
                                           int64_t step) const {
  const std::string prefix = PrefixOf(step);
  if (header.dtype() != DType::kInt64 || header.size() == 0)
    return DataLoss(prefix, " is not a job's checkpoint");
  std::vector<int64_t> fields(header.flat<int64_t>().begin(),
                              header.flat<int64_t>().end());
  const int64_t version = fields[kVersion];
  if (version < 1 || version > kFormatVersion)
    return FailedPrecondition(prefix, " has format ", version,
                              ", and this Troupe reads formats 1 to ",
                              kFormatVersion, "; use the Troupe that wrote it");
  int64_t model_checksum = model_checksum_;
  if (version == 1) {
    fields.push_back(0);  // Its epochs dropped their last short batch.
    TROUPE_ASSIGN_OR_RETURN(model_checksum, ChecksumOf(model_, version));
  }
  if (fields.size() < kHeaderSize ||
      (fields.size() > kHeaderSize) != (version > kVersionWithoutBlocks) ||
      fields[kStep] != step)
    return DataLoss(prefix, " is not a checkpoint of step ", step);
  constexpr char kRemedy[] =
      ". To start afresh, remove that folder or choose another checkpoint dir";
  if (fields[kModel] != model_checksum)
    return FailedPrecondition(
        prefix, " is a checkpoint of another model, or of another export of it",
        kRemedy);
  if (std::equal(data_order_.begin(), data_order_.end(), fields.begin() + kRows,
                 fields.end()))
    return absl::OkStatus();
  if (std::equal(fields.begin() + kRows, fields.begin() + kHeaderSize,
                 data_order_.begin()))
    return FailedPrecondition(
        prefix,
        " has its place in another order of the data: large data is "
        "shuffled by blocks, which depend on its files' format and sizes",
        kRemedy);
  return FailedPrecondition(
      prefix, " has its place in other data: ", fields[kRows],
      " rows with batch_size: ", fields[kBatchSize],
      " shuffle: ", fields[kShuffle] != 0 ? "true" : "false",
      " seed: ", fields[kSeed],
      " keep_last_batch: ", fields[kKeepLastBatch] != 0 ? "true" : "false",
      kRemedy);
}

absl::StatusOr<JobCheckpoint> CheckpointFolder::Read(int64_t step) const {
  TROUPE_ASSIGN_OR_RETURN(const CheckpointReader reader,
                          CheckpointReader::Open(PrefixOf(step)));
  JobCheckpoint checkpoint = {step};
  for (const CheckpointTensor& saved : reader.List()) {
    TROUPE_ASSIGN_OR_RETURN(checkpoint.tensors[saved.name],
                            reader.Source(saved.name));
  }
  Tensor header;
  if (const auto found = checkpoint.tensors.extract(kJobHeaderKey)) {
    TROUPE_ASSIGN_OR_RETURN(header, found.mapped().ReadAll());
  }
  TROUPE_RETURN_IF_ERROR(CheckHeader(header, step));
  return checkpoint;
}

absl::StatusOr<std::optional<JobCheckpoint>> CheckpointFolder::ReadNewest() {
  TROUPE_ASSIGN_OR_RETURN(const auto files, ListFiles(folder_, disk_));
  const auto steps = NewestFirst(files);
  for (const int64_t step : steps) {
    absl::StatusOr<JobCheckpoint> checkpoint = Read(step);
    if (checkpoint.ok()) {
      saved_step_ = step;
      return *std::move(checkpoint);
    }
    if (!absl::IsDataLoss(checkpoint.status()) &&
        !absl::IsNotFound(checkpoint.status()) &&
        !absl::IsUnimplemented(checkpoint.status()))
      return checkpoint.status();
    damaged_steps_.insert(step);
    log_(absl::StrCat("warning: skipping the damaged checkpoint of step ", step,
                      ": ", checkpoint.status().message()));
  }
  if (steps.empty()) return std::nullopt;
  return DataLoss("every checkpoint in ", folder_,
                  " is damaged; remove them to start afresh");
}

absl::Status CheckpointFolder::Write(JobCheckpoint checkpoint) {
  std::vector<int64_t> header = {kFormatVersion, checkpoint.step,
                                 model_checksum_};
  header.insert(header.end(), data_order_.begin(), data_order_.end());
  if (header.size() == kHeaderSize) header[kVersion] = kVersionWithoutBlocks;
  CheckpointWriter writer(PrefixOf(checkpoint.step), disk_);
  TROUPE_RETURN_IF_ERROR(writer.Add(kJobHeaderKey, Tensor::Vector(header)));
  while (!checkpoint.tensors.empty()) {
    const auto next = checkpoint.tensors.extract(checkpoint.tensors.begin());
    TROUPE_RETURN_IF_ERROR(writer.Add(next.key(), next.mapped()));
  }
  TROUPE_RETURN_IF_ERROR(writer.Finish());
  saved_step_ = checkpoint.step;
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Prune(
    const std::set<int64_t>& best_steps) const {
  TROUPE_ASSIGN_OR_RETURN(const auto files, ListFiles(folder_, disk_));
  std::set<int64_t> kept;
  int recent = 0;
  for (const int64_t step : NewestFirst(files)) {
    // Of later steps, only those that were found damaged are known to be spent.
    if (step > saved_step_ ? !damaged_steps_.contains(step) : recent++ < keep_)
      kept.insert(step);
  }
  for (const int64_t step : std::set(kept)) {
    if (const auto later = best_steps.upper_bound(step);
        later != best_steps.begin())
      kept.insert(*std::prev(later));
  }
  for (const bool indexes : {true, false}) {
    for (const StepFile& file : files) {
      if (!kept.contains(file.step) && (file.suffix == kIndexSuffix) == indexes)
        TROUPE_RETURN_IF_ERROR(disk_.Remove(file.path));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckpointFolder::StartWriting(JobCheckpoint checkpoint) {
  TROUPE_RETURN_IF_ERROR(Finish());
  if (checkpoint.step == saved_step_) return absl::OkStatus();
  writing_ = std::async(
      std::launch::async, [this, held = std::move(checkpoint)]() mutable {
        const std::string failure =
            absl::StrCat("cannot save step ", held.step);
        const std::set<int64_t> best_steps = held.best_steps;
        const absl::Status written = Write(std::move(held));
        TROUPE_RETURN_IF_ERROR(Annotate(written, failure));
        return Annotate(Prune(best_steps), "cannot remove old checkpoints");
      });
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Poll() {
  return writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) ==
                                 std::future_status::ready
             ? Finish()
             : absl::OkStatus();
}

absl::Status CheckpointFolder::Finish() {
  return writing_.valid() ? writing_.get() : absl::OkStatus();
}

}  // namespace troupe
