#include <google/protobuf/io/coded_stream.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/graph/tensor_proto.h"
#include "runtime/io/checkpoint.h"
#include "runtime/io/checkpoint_index.h"
#include "runtime/io/crc32c.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

// Returns the checksum of what it appends.
uint32_t AppendElements(const Tensor& tensor, OutputFile& file) {
  Crc32c checksum;
  const auto append = [&](absl::string_view bytes) {
    checksum.Add(bytes);
    file.Append(bytes);
  };
  if (IsPlain(tensor.dtype())) {
    append({tensor.raw(), tensor.bytes()});
    return checksum.Masked();
  }
  for (const std::string& text : tensor.flat<std::string>()) {
    uint8_t varint[10];
    const uint8_t* end =
        google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
            text.size(), varint);
    file.Append(BytesOfValue(varint).substr(0, end - varint));
    AddStringLength(text.size(), checksum);
  }
  append(BytesOfValue(checksum.Masked()));
  for (const std::string& text : tensor.flat<std::string>()) append(text);
  return checksum.Masked();
}

pb::BundleEntry MakeEntry(DType dtype, const Shape& shape) {
  pb::BundleEntry entry;
  entry.set_dtype(EncodeType(dtype));
  EncodeShape(PartialShape(shape), *entry.mutable_shape());
  return entry;
}

// What merging will do, worked out before any file changes. Paths are resolved.
struct MergePlan {
  CheckpointIndex index{.num_shards = 0};
  std::vector<std::string> index_files;
  std::vector<std::string> data_files;  // By their new shard numbers.
};

absl::Status AddSource(const std::string& prefix, CheckpointIndex source,
                       const FileAccess& files, MergePlan& plan) {
  TROUPE_ASSIGN_OR_RETURN(plan.index_files.emplace_back(),
                          files.Resolve(IndexFileName(prefix)));
  for (int shard = 0; shard < source.num_shards; ++shard) {
    TROUPE_ASSIGN_OR_RETURN(
        const std::string path,
        files.Resolve(DataFileName(prefix, shard, source.num_shards)));
    if (access(path.c_str(), F_OK) != 0) return DataLoss(path, " is missing");
    plan.data_files.push_back(path);
  }
  for (auto& [key, entry] : source.entries) {
    const int shard = entry.slices().empty() ? entry.shard_id() : 0;
    entry.set_shard_id(plan.index.num_shards + shard);
    TROUPE_RETURN_IF_ERROR(
        Annotate(plan.index.Add(key, entry), "cannot merge " + prefix));
  }
  plan.index.num_shards += source.num_shards;
  if (plan.index.num_shards <= CheckpointIndex::kMaxShards)
    return absl::OkStatus();
  return InvalidArgument("a checkpoint may have at most ",
                         CheckpointIndex::kMaxShards, " shards");
}

}  // namespace

CheckpointWriter::CheckpointWriter(const std::string& prefix,
                                   const FileAccess& files)
    : index_(std::make_unique<CheckpointIndex>()) {
  status_ = Open(prefix, files);
}

CheckpointWriter::~CheckpointWriter() = default;

absl::Status CheckpointWriter::Open(const std::string& prefix,
                                    const FileAccess& files) {
  TROUPE_ASSIGN_OR_RETURN(const std::string data,
                          files.Resolve(DataFileName(prefix, 0, 1)));
  TROUPE_ASSIGN_OR_RETURN(const std::string index,
                          files.Resolve(IndexFileName(prefix)));
  data_file_ = std::make_unique<OutputFile>(data);
  index_file_ = std::make_unique<OutputFile>(index);
  return data_file_->status();
}

absl::Status CheckpointWriter::Add(const std::string& name,
                                   const Tensor& tensor) {
  return AddSlice(name, TensorSlice::Whole(tensor.shape()), tensor);
}

absl::Status CheckpointWriter::AddSlice(const std::string& name,
                                        const TensorSlice& slice,
                                        const Tensor& tensor) {
  if (status_.ok()) status_ = Write(name, slice, tensor);
  return status_;
}

absl::Status CheckpointWriter::Write(const std::string& name,
                                     const TensorSlice& slice,
                                     const Tensor& tensor) {
  if (name.empty() || IsSliceKey(name))
    return InvalidArgument(
        "a saved tensor's name cannot be empty or start with a null byte");
  if (!IsPlain(tensor.dtype()) && tensor.dtype() != DType::kString)
    return Unimplemented("tensor ", KeyText(name), " has type ", tensor.dtype(),
                         ", which cannot be saved");
  if (!slice.IsWithinBounds() || slice.shape() != tensor.shape()) {
    return InvalidArgument("tensor ", KeyText(name), " of shape ",
                           tensor.shape(), " does not fit the slice ",
                           slice.lengths, " at ", slice.starts, " of ",
                           slice.full_shape);
  }
  if (!slice.IsWhole()) {
    pb::BundleEntry whole = MakeEntry(tensor.dtype(), slice.full_shape);
    EncodeSlice(slice, *whole.add_slices());
    TROUPE_RETURN_IF_ERROR(index_->Add(name, whole));
  }
  pb::BundleEntry entry = MakeEntry(tensor.dtype(), tensor.shape());
  entry.set_offset(data_file_->size());
  entry.set_crc32c(AppendElements(tensor, *data_file_));
  entry.set_size(data_file_->size() - entry.offset());
  TROUPE_RETURN_IF_ERROR(data_file_->status());
  return index_->Add(slice.IsWhole() ? name : SliceKey(name, slice), entry);
}

absl::Status CheckpointWriter::Finish() {
  TROUPE_RETURN_IF_ERROR(status_);
  index_file_->Append(index_->Serialize());
  // Neither file takes its name until both are on disk, and the index is last.
  status_ = index_file_->Sync();
  if (status_.ok()) status_ = data_file_->Commit();
  if (status_.ok()) status_ = index_file_->Commit();
  TROUPE_RETURN_IF_ERROR(status_);
  status_ = FailedPrecondition("the checkpoint is already finished");
  return absl::OkStatus();
}

absl::Status MergeCheckpoints(const std::vector<std::string>& sources,
                              const std::string& destination,
                              const MergeOptions& options,
                              const FileAccess& files) {
  MergePlan plan;
  for (const std::string& prefix : sources) {
    absl::StatusOr<CheckpointIndex> source =
        CheckpointIndex::Read(prefix, files);
    if (options.skip_missing && absl::IsNotFound(source.status())) continue;
    if (absl::IsNotFound(source.status()))
      return InvalidArgument(source.status().message());
    TROUPE_RETURN_IF_ERROR(source.status());
    TROUPE_RETURN_IF_ERROR(AddSource(prefix, *std::move(source), files, plan));
  }
  const int num_shards = plan.index.num_shards;
  if (num_shards == 0)
    return InvalidArgument("there is no checkpoint to merge into ",
                           destination);
  std::vector<std::string> targets(num_shards);
  for (int shard = 0; shard < num_shards; ++shard) {
    TROUPE_ASSIGN_OR_RETURN(
        targets[shard],
        files.Resolve(DataFileName(destination, shard, num_shards)));
  }
  TROUPE_ASSIGN_OR_RETURN(const std::string index_path,
                          files.Resolve(IndexFileName(destination)));

  OutputFile index_file(index_path);
  index_file.Append(plan.index.Serialize());
  TROUPE_RETURN_IF_ERROR(index_file.Sync());
  for (int shard = 0; shard < num_shards; ++shard)
    TROUPE_RETURN_IF_ERROR(RenameFile(plan.data_files[shard], targets[shard]));
  TROUPE_RETURN_IF_ERROR(index_file.Commit());
  for (const std::filesystem::path source : plan.index_files) {
    std::error_code error;
    if (!std::filesystem::equivalent(source, index_path, error))
      unlink(source.c_str());
    if (options.remove_empty_folders) rmdir(source.parent_path().c_str());
  }
  return absl::OkStatus();
}

}  // namespace troupe
