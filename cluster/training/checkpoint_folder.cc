#include "cluster/training/checkpoint_folder.h"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/status.h"
#include "runtime/io/checkpoint.h"
#include "runtime/io/crc32c.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormatVersion = 1;
constexpr int kDefaultKeep = 3;
constexpr char kNamePrefix[] = "step-";
constexpr char kIndexSuffix[] = ".index";
constexpr char kDataSuffix[] = ".data-00000-of-00001";

// An int64 vector: the format's version, the step, the model's checksum, and
// then the order of the data.
constexpr char kHeaderKey[] = "troupe/job";
enum HeaderField { kVersion, kStep, kModel, kDataOrder };

// The ranks of a run that was killed may take a moment to go.
constexpr auto kLockWait = std::chrono::seconds(5);

// Of the graph and the initial variables, whose index holds their checksums.
absl::StatusOr<int64_t> ChecksumOf(const Model& model) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream string_stream(&bytes);
    google::protobuf::io::CodedOutputStream stream(&string_stream);
    stream.SetSerializationDeterministic(true);
    model.meta_graph.graph_def().SerializeToCodedStream(&stream);
  }
  Crc32c checksum;
  checksum.Add(bytes);
  if (!model.variables_prefix.empty()) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor index,
                            MapFile(model.variables_prefix + kIndexSuffix));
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

std::vector<StepFile> ListFiles(const std::string& folder) {
  std::vector<StepFile> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    absl::string_view rest = name;
    StepFile file = {entry->path()};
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
void RemoveTemporaryFiles(const std::string& folder) {
  for (const StepFile& file : ListFiles(folder)) {
    if (std::error_code unused;
        absl::StrContains(file.suffix, OutputFile::kTemporaryMark))
      fs::remove(file.path, unused);
  }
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

absl::StatusOr<std::unique_ptr<CheckpointFolder>> CheckpointFolder::Open(
    const pb::Job& job, const Model& model, int64_t rows, Log log) {
  std::unique_ptr<CheckpointFolder> folder(new CheckpointFolder);
  folder->folder_ = job.checkpoint().dir();
  folder->keep_ =
      job.checkpoint().keep() > 0 ? job.checkpoint().keep() : kDefaultKeep;
  TROUPE_ASSIGN_OR_RETURN(folder->model_checksum_, ChecksumOf(model));
  const bool shuffle = !job.has_shuffle() || job.shuffle();
  folder->data_order_ = {rows, job.batch_size(), shuffle ? 1 : 0, job.seed()};
  folder->log_ = std::move(log);
  TROUPE_RETURN_IF_ERROR(MakeFolderFor(folder->PrefixOf(0)));
  TROUPE_RETURN_IF_ERROR(folder->Lock());
  RemoveTemporaryFiles(folder->folder_);
  return folder;
}

CheckpointFolder::~CheckpointFolder() { Finish().IgnoreError(); }

absl::Status CheckpointFolder::Lock() {
  TROUPE_ASSIGN_OR_RETURN(
      const bool is_ours,
      lock_.Acquire(folder_, O_RDONLY | O_DIRECTORY, kLockWait));
  if (is_ours) return absl::OkStatus();
  return FailedPrecondition("another run is using ", folder_,
                            "; stop it, or choose another folder");
}

std::string CheckpointFolder::PrefixOf(int64_t step) const {
  return (fs::path(folder_) / absl::StrFormat("%s%09d", kNamePrefix, step))
      .string();
}

absl::StatusOr<Snapshot> CheckpointFolder::Read(int64_t step) const {
  const std::string prefix = PrefixOf(step);
  TROUPE_ASSIGN_OR_RETURN(const CheckpointReader reader,
                          CheckpointReader::Open(prefix));
  Snapshot snapshot = {step};
  for (const CheckpointTensor& saved : reader.List()) {
    TROUPE_ASSIGN_OR_RETURN(snapshot.tensors[saved.name],
                            reader.Read(saved.name));
  }
  const Tensor header = std::move(snapshot.tensors[kHeaderKey]);
  snapshot.tensors.erase(kHeaderKey);
  if (header.dtype() != DType::kInt64 || header.size() == 0)
    return DataLoss(prefix, " is not a job's checkpoint");
  const auto fields = header.flat<int64_t>();
  if (fields[kVersion] != kFormatVersion)
    return FailedPrecondition(prefix, " has format ", fields[kVersion],
                              ", and this Troupe reads format ", kFormatVersion,
                              "; use the Troupe that wrote it");
  if (fields.size() != kDataOrder + data_order_.size() || fields[kStep] != step)
    return DataLoss(prefix, " is not a checkpoint of step ", step);
  constexpr char kRemedy[] =
      ". To start afresh, remove that folder or choose another checkpoint dir";
  if (fields[kModel] != model_checksum_)
    return FailedPrecondition(
        prefix, " is a checkpoint of another model, or of another export of it",
        kRemedy);
  if (const auto order = fields.subspan(kDataOrder);
      order != absl::MakeConstSpan(data_order_))
    return FailedPrecondition(prefix,
                              " has its place in other data: ", order[0],
                              " rows with batch_size: ", order[1],
                              " shuffle: ", order[2] != 0 ? "true" : "false",
                              " seed: ", order[3], kRemedy);
  return snapshot;
}

absl::StatusOr<std::optional<Snapshot>> CheckpointFolder::ReadNewest() {
  const auto steps = NewestFirst(ListFiles(folder_));
  for (const int64_t step : steps) {
    absl::StatusOr<Snapshot> snapshot = Read(step);
    if (snapshot.ok()) {
      saved_step_ = step;
      return *std::move(snapshot);
    }
    if (!absl::IsDataLoss(snapshot.status()) &&
        !absl::IsNotFound(snapshot.status()) &&
        !absl::IsUnimplemented(snapshot.status()))
      return snapshot.status();
    log_(absl::StrCat("warning: skipping the damaged checkpoint of step ", step,
                      ": ", snapshot.status().message()));
  }
  if (steps.empty()) return std::nullopt;
  return DataLoss("every checkpoint in ", folder_,
                  " is damaged; remove them to start afresh");
}

absl::Status CheckpointFolder::Write(const Snapshot& snapshot) {
  std::vector<int64_t> header = {kFormatVersion, snapshot.step,
                                 model_checksum_};
  header.insert(header.end(), data_order_.begin(), data_order_.end());
  CheckpointWriter writer(PrefixOf(snapshot.step));
  TROUPE_RETURN_IF_ERROR(writer.Add(kHeaderKey, Tensor::Vector(header)));
  for (const auto& [name, tensor] : snapshot.tensors)
    TROUPE_RETURN_IF_ERROR(writer.Add(name, tensor));
  TROUPE_RETURN_IF_ERROR(writer.Finish());
  saved_step_ = snapshot.step;
  Prune();
  return absl::OkStatus();
}

// Checkpoints of later steps were skipped as damaged.
void CheckpointFolder::Prune() const {
  const std::vector<StepFile> files = ListFiles(folder_);
  std::set<int64_t> kept;
  for (const int64_t step : NewestFirst(files)) {
    if (step <= saved_step_ && std::ssize(kept) < keep_) kept.insert(step);
  }
  for (const bool indexes : {true, false}) {
    for (const StepFile& file : files) {
      if (kept.contains(file.step)) continue;
      if (std::error_code unused; (file.suffix == kIndexSuffix) == indexes)
        fs::remove(file.path, unused);
    }
  }
}

absl::Status CheckpointFolder::StartWriting(
    Snapshot snapshot, std::function<absl::Status(const Snapshot&)> check) {
  TROUPE_RETURN_IF_ERROR(Finish());
  if (snapshot.step == saved_step_) return absl::OkStatus();
  writing_ = std::async(
      std::launch::async,
      [this, held = std::move(snapshot), check = std::move(check)]() mutable {
        // Moved, so that its memory is freed when this thread ends.
        const Snapshot written = std::move(held);
        TROUPE_RETURN_IF_ERROR(check(written));
        return Annotate(Write(written),
                        absl::StrCat("cannot save step ", written.step));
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
