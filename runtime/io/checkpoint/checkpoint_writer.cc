#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/io/checkpoint/checkpoint_index.h"
#include "runtime/io/checkpoint/checkpoint_install.h"
#include "runtime/io/crc32c.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

// Returns the checksum of what it appends.
absl::StatusOr<uint32_t> AppendElements(const TensorSource& source,
                                        OutputFile& file) {
  Crc32c checksum;
  const auto append = [&](absl::string_view bytes) {
    checksum.Add(bytes);
    file.Append(bytes);
  };
  if (source.dtype == DType::kString) {
    TROUPE_RETURN_IF_ERROR(source.ForEachPiece([&](const Tensor& piece) {
      for (const std::string& text : piece.flat<std::string>()) {
        uint8_t varint[10];
        const uint8_t* end =
            google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
                text.size(), varint);
        file.Append(BytesOfValue(varint).substr(0, end - varint));
        AddStringLength(text.size(), checksum);
      }
      return file.status();
    }));
    append(BytesOfValue(checksum.Masked()));
  }
  TROUPE_RETURN_IF_ERROR(source.ForEachPiece([&](const Tensor& piece) {
    if (source.dtype == DType::kString) {
      for (const std::string& text : piece.flat<std::string>()) append(text);
    } else {
      append({piece.raw(), piece.bytes()});
    }
    return file.status();
  }));
  return checksum.Masked();
}

pb::BundleEntry MakeEntry(DType dtype, const Shape& shape) {
  pb::BundleEntry entry;
  entry.set_dtype(EncodeType(dtype));
  EncodeShape(PartialShape(shape), *entry.mutable_shape());
  return entry;
}

const FileAccess& AnyFiles() {
  static const FileAccess* const kAny = new FileAccess;
  return *kAny;
}

absl::Status AddSource(const std::string& prefix, CheckpointIndex source,
                       const FileAccess& files, const FileSystem& disk,
                       CheckpointDraft& merged) {
  int used_shards = 1;
  for (auto& [key, entry] : source.entries) {
    const int shard = entry.slices().empty() ? entry.shard_id() : 0;
    used_shards = std::max(used_shards, shard + 1);
    entry.set_shard_id(merged.index.num_shards + shard);
    TROUPE_RETURN_IF_ERROR(
        Annotate(merged.index.Add(key, entry), "cannot merge " + prefix));
  }
  for (int shard = 0; shard < source.num_shards; ++shard) {
    TROUPE_ASSIGN_OR_RETURN(
        const std::string path,
        files.Resolve(DataFileName(prefix, shard, source.num_shards)));
    TROUPE_ASSIGN_OR_RETURN(const bool exists, disk.Exists(path));
    // A save that was cut short may leave an index with shards to spare.
    if (!exists && shard >= used_shards) break;
    if (!exists) return DataLoss(path, " is missing");
    merged.data_files.push_back(path);
  }
  merged.index.num_shards = static_cast<int>(merged.data_files.size());
  if (merged.index.num_shards <= CheckpointIndex::kMaxShards)
    return absl::OkStatus();
  return InvalidArgument("a checkpoint may have at most ",
                         CheckpointIndex::kMaxShards, " shards");
}

// The folder of an index, without links, and its name.
absl::StatusOr<std::filesystem::path> PlaceOfIndex(const std::string& prefix,
                                                   const FileAccess& files,
                                                   const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const std::filesystem::path path,
                          files.Resolve(IndexFileName(prefix)));
  TROUPE_ASSIGN_OR_RETURN(const std::string folder,
                          disk.Canonical(ParentFolder(path)));
  return folder / path.filename();
}

absl::Status RemoveIfEmpty(const std::string& folder, const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const auto names, disk.ListIfPresent(folder));
  return names.empty() ? disk.Remove(folder) : absl::OkStatus();
}

}  // namespace

CheckpointWriter::CheckpointWriter(const std::string& prefix,
                                   const FileSystem& disk)
    : CheckpointWriter(prefix, AnyFiles(), disk) {}

CheckpointWriter::CheckpointWriter(std::string prefix, const FileAccess& files,
                                   const FileSystem& disk)
    : prefix_(std::move(prefix)),
      files_(files),
      disk_(disk),
      index_(std::make_unique<CheckpointIndex>()) {
  status_ = Open();
}

CheckpointWriter::~CheckpointWriter() = default;

absl::Status CheckpointWriter::Open() {
  TROUPE_ASSIGN_OR_RETURN(const std::string data,
                          files_.Resolve(DataFileName(prefix_, 0, 1)));
  data_file_ = std::make_unique<OutputFile>(data, disk_);
  return data_file_->status();
}

absl::Status CheckpointWriter::Add(const std::string& name,
                                   const Tensor& tensor) {
  return AddSlice(name, TensorSlice::Whole(tensor.shape()), tensor);
}

absl::Status CheckpointWriter::AddSlice(const std::string& name,
                                        const TensorSlice& slice,
                                        const Tensor& tensor) {
  return AddSlice(name, slice, TensorSource::Of(tensor));
}

absl::Status CheckpointWriter::Add(const std::string& name,
                                   const TensorSource& source) {
  return AddSlice(name, TensorSlice::Whole(source.shape), source);
}

absl::Status CheckpointWriter::AddSlice(const std::string& name,
                                        const TensorSlice& slice,
                                        const TensorSource& source) {
  if (status_.ok()) status_ = Write(name, slice, source);
  return status_;
}

absl::Status CheckpointWriter::Write(const std::string& name,
                                     const TensorSlice& slice,
                                     const TensorSource& source) {
  if (name.empty() || IsSliceKey(name))
    return InvalidArgument(
        "a saved tensor's name cannot be empty or start with a null byte");
  if (!IsPlain(source.dtype) && source.dtype != DType::kString)
    return Unimplemented("tensor ", KeyText(name), " has type ", source.dtype,
                         ", which cannot be saved");
  if (!slice.IsWithinBounds() || slice.shape() != source.shape) {
    return InvalidArgument("tensor ", KeyText(name), " of shape ", source.shape,
                           " does not fit the slice ", slice.lengths, " at ",
                           slice.starts, " of ", slice.full_shape);
  }
  if (!slice.IsWhole()) {
    pb::BundleEntry whole = MakeEntry(source.dtype, slice.full_shape);
    EncodeSlice(slice, *whole.add_slices());
    TROUPE_RETURN_IF_ERROR(index_->Add(name, whole));
  }
  pb::BundleEntry entry = MakeEntry(source.dtype, source.shape);
  entry.set_offset(data_file_->position());
  TROUPE_ASSIGN_OR_RETURN(const uint32_t checksum,
                          AppendElements(source, *data_file_));
  entry.set_crc32c(checksum);
  entry.set_size(data_file_->position() - entry.offset());
  TROUPE_RETURN_IF_ERROR(data_file_->status());
  return index_->Add(slice.IsWhole() ? name : SliceKey(name, slice), entry);
}

absl::Status CheckpointWriter::Finish() {
  TROUPE_RETURN_IF_ERROR(status_);
  status_ = data_file_->Finish();
  if (status_.ok())
    status_ =
        InstallCheckpoint({std::move(*index_), {data_file_->temporary_path()}},
                          prefix_, files_, disk_);
  TROUPE_RETURN_IF_ERROR(status_);
  status_ = FailedPrecondition("the checkpoint is already finished");
  return absl::OkStatus();
}

absl::Status MergeCheckpoints(const std::vector<std::string>& sources,
                              const std::string& destination,
                              const MergeOptions& options,
                              const FileAccess& files, const FileSystem& disk) {
  CheckpointDraft merged = {.index = {.num_shards = 0}, .borrows_files = true};
  // Each source's prefix, and the place of its index.
  std::vector<std::pair<std::string, std::filesystem::path>> found;
  for (const std::string& prefix : sources) {
    absl::StatusOr<CheckpointIndex> source =
        CheckpointIndex::Read(prefix, files);
    if (options.skip_missing && absl::IsNotFound(source.status())) continue;
    if (absl::IsNotFound(source.status()))
      return InvalidArgument(source.status().message());
    TROUPE_RETURN_IF_ERROR(source.status());
    TROUPE_RETURN_IF_ERROR(
        AddSource(prefix, *std::move(source), files, disk, merged));
    TROUPE_ASSIGN_OR_RETURN(found.emplace_back(prefix, "").second,
                            PlaceOfIndex(prefix, files, disk));
  }
  if (found.empty())
    return InvalidArgument("there is no checkpoint to merge into ",
                           destination);
  TROUPE_RETURN_IF_ERROR(
      InstallCheckpoint(std::move(merged), destination, files, disk));
  TROUPE_ASSIGN_OR_RETURN(const std::filesystem::path kept,
                          PlaceOfIndex(destination, files, disk));
  for (const auto& [prefix, index] : found) {
    if (index == kept) continue;
    TROUPE_RETURN_IF_ERROR(disk.Remove(index));
    // As in TensorFlow, a folder that cannot be removed does not fail the op.
    if (options.remove_empty_folders && ParentFolder(prefix) != ".")
      disk.WarnIfFailed(RemoveIfEmpty(index.parent_path(), disk));
  }
  return absl::OkStatus();
}

}  // namespace troupe
