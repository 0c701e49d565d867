// Only one rename is atomic, and a checkpoint has several files. But the names
// of the data files hold the number of shards, which the index gives, and no
// reader opens a shard that no tensor is in. So the new data first appears
// beside the old under a larger number, and one rename of an index with that
// number switches to it. That frees the proper names, and a second rename
// switches to those.
#include "runtime/io/checkpoint/checkpoint_install.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/io/file_lock.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

// Long enough for another save to copy its data, where there are no hard links.
constexpr std::chrono::minutes kTurnWait{2};

// Keeps other saves from giving their names to the checkpoint's files, which
// could leave the index of one beside the data of another.
absl::Status TakeTurn(const std::string& index_path, const FileSystem& disk,
                      FileLock& lock) {
  const std::string path =
      absl::StrCat(index_path, OutputFile::kTemporaryMark, "lock");
  const absl::StatusOr<bool> is_ours =
      lock.Acquire(path, FileLock::Kind::kPassingFile, kTurnWait);
  // A program that saves alone needs no lock, and must not lose its state.
  if (absl::IsFailedPrecondition(is_ours.status())) {
    disk.WarnIfFailed(is_ours.status());
    return disk.Remove(path);
  }
  if (!is_ours.ok() || *is_ours) return is_ours.status();
  return FailedPrecondition("another save is replacing ", index_path,
                            "; stop it, or choose another prefix");
}

absl::StatusOr<std::vector<std::string>> ResolveDataFiles(
    const std::string& prefix, size_t count, int num_shards,
    const FileAccess& files) {
  std::vector<std::string> paths(count);
  for (int shard = 0; shard < std::ssize(paths); ++shard) {
    TROUPE_ASSIGN_OR_RETURN(
        paths[shard], files.Resolve(DataFileName(prefix, shard, num_shards)));
  }
  return paths;
}

// Puts the draft in force under a number of shards that is neither its own nor
// that of any file at `prefix`. Returns the files that are to go once it has
// its proper names.
absl::StatusOr<std::vector<std::string>> InstallUnderSpareNames(
    CheckpointDraft& draft, const std::string& prefix,
    const std::string& index_path, const FileAccess& files,
    const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const std::string folder,
                          files.Resolve(ParentFolder(IndexFileName(prefix))));
  TROUPE_ASSIGN_OR_RETURN(const auto names, disk.List(folder));
  const std::string stem = prefix.substr(prefix.rfind('/') + 1);
  const int count = draft.index.num_shards;
  std::vector<std::string> spent;
  std::vector<int> taken;
  for (const std::string& name : names) {
    const int shards = ShardsOfDataFile(name, stem);
    if (shards == 0 || shards == count) continue;
    taken.push_back(shards);
    spent.push_back(std::filesystem::path(folder) / name);
  }
  int spare = count + 1;
  while (std::ranges::count(taken, spare) > 0) ++spare;
  if (spare > CheckpointIndex::kMaxShards)
    return InvalidArgument("cannot write ", prefix, ": it has too many shards");
  TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> copies,
                          ResolveDataFiles(prefix, count, spare, files));

  OutputFile index_file(index_path, disk);
  draft.index.num_shards = spare;
  index_file.Append(draft.index.Serialize());
  absl::Status status = index_file.Finish();
  for (int shard = 0; status.ok() && shard < count; ++shard)
    status = ReplaceWithCopy(copies[shard], draft.data_files[shard], disk);
  if (!status.ok()) {
    for (const std::string& copy : copies) disk.WarnIfFailed(disk.Remove(copy));
    return status;
  }
  // The copies stay if this fails, since the rename may have taken effect.
  TROUPE_RETURN_IF_ERROR(index_file.Commit());
  spent.insert(spent.end(), copies.begin(), copies.end());
  return spent;
}

}  // namespace

absl::Status InstallCheckpoint(CheckpointDraft draft, const std::string& prefix,
                               const FileAccess& files,
                               const FileSystem& disk) {
  const int count = draft.index.num_shards;
  TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> targets,
                          ResolveDataFiles(prefix, count, count, files));
  TROUPE_ASSIGN_OR_RETURN(const std::string index_path,
                          files.Resolve(IndexFileName(prefix)));
  // All that needs room comes first, so a full disk leaves the old checkpoint.
  OutputFile index_file(index_path, disk);
  index_file.Append(draft.index.Serialize());
  TROUPE_RETURN_IF_ERROR(index_file.Finish());
  FileLock lock(disk);
  TROUPE_RETURN_IF_ERROR(TakeTurn(index_path, disk, lock));
  TROUPE_ASSIGN_OR_RETURN(const bool replaces, disk.Exists(index_path));
  std::vector<std::string> spent;
  if (replaces || draft.borrows_files) {
    TROUPE_ASSIGN_OR_RETURN(
        spent, InstallUnderSpareNames(draft, prefix, index_path, files, disk));
  }
  for (int shard = 0; shard < count; ++shard)
    TROUPE_RETURN_IF_ERROR(
        disk.Rename(draft.data_files[shard], targets[shard]));
  TROUPE_RETURN_IF_ERROR(index_file.Commit());
  for (const std::string& path : spent)
    TROUPE_RETURN_IF_ERROR(disk.Remove(path));
  return absl::OkStatus();
}

}  // namespace troupe
