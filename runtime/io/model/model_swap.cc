// The folder cannot itself be renamed: it may be a mount point or hold a
// running job's files, and NFS cannot exchange two names. So the models meet in
// a folder within it:
//
//   FOLDER/FILE -> .troupe-swap/current/FILE   for each file of either model
//   FOLDER/.troupe-swap/current -> old or new
//
// A file that becomes such a link keeps its contents, one rename of `current`
// changes them all, and then each becomes a plain file again. Where there is no
// old model to keep, or there are no links, `new` is renamed to `current`, and
// readers turn to that for as long as FOLDER has no graph. In a folder of
// versions, `new` is simply renamed to its number.
#include "runtime/io/model/model_swap.h"

#include <algorithm>
#include <filesystem>
#include <limits>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "runtime/core/status.h"
#include "runtime/device/files/file_range.h"
#include "runtime/io/checkpoint/checkpoint_index.h"
#include "runtime/io/file_lock.h"
#include "runtime/io/model/model.h"
#include "runtime/io/model/model_folder.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr char kSwapLock[] = ".troupe-swap.lock";
// Long enough for another job to write a large model.
constexpr std::chrono::minutes kSwapLockWait{2};

class ModelSwap {
 public:
  explicit ModelSwap(const FileSystem& disk) : disk_(disk), lock_(disk) {}

  absl::Status Open(const std::string& folder) {
    TROUPE_RETURN_IF_ERROR(disk_.MakeFolder(folder));
    TROUPE_ASSIGN_OR_RETURN(folder_, disk_.Canonical(folder));
    current_ = folder_ / kSwappedModel;
    old_ = current_.parent_path() / "old";
    new_ = current_.parent_path() / "new";
    TROUPE_ASSIGN_OR_RETURN(
        const bool is_ours,
        lock_.Acquire(folder_ / kSwapLock, FileLock::Kind::kPassingFile,
                      kSwapLockWait));
    if (is_ours) return Settle();
    return FailedPrecondition("another run is writing a model to ", folder,
                              "; stop it, or choose another folder");
  }

  // Ends with the new model in force. Settle must follow, also after an error.
  absl::Status Switch(
      absl::FunctionRef<absl::Status(const std::string&)> write) {
    TROUPE_RETURN_IF_ERROR(disk_.MakeFolder(new_));
    TROUPE_RETURN_IF_ERROR(write(new_));
    TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> outgoing,
                            FilesInPlace());
    TROUPE_ASSIGN_OR_RETURN(const bool has_model, HasGraph());
    if (has_model) {
      TROUPE_RETURN_IF_ERROR(disk_.MakeFolder(old_));
      const absl::Status linked =
          ReplaceWithLink(current_, old_.filename(), disk_);
      if (linked.ok()) return SwitchByLinks(outgoing);
      if (!absl::IsUnimplemented(linked)) return linked;
    }
    TROUPE_RETURN_IF_ERROR(disk_.Rename(new_, current_));
    return RemoveFiles(outgoing);
  }

  // Settle must follow, also after an error.
  absl::StatusOr<WrittenVersion> AddVersion(
      absl::FunctionRef<absl::Status(const std::string&)> write) {
    TROUPE_RETURN_IF_ERROR(CheckFolderOfVersions(folder_, disk_));
    TROUPE_RETURN_IF_ERROR(disk_.MakeFolder(new_));
    TROUPE_RETURN_IF_ERROR(write(new_));
    TROUPE_ASSIGN_OR_RETURN(const auto versions, VersionsIn(folder_, disk_));
    const int64_t highest = versions.empty() ? 0 : versions.rbegin()->first;
    for (auto old = versions.rbegin(); old != versions.rend(); ++old) {
      TROUPE_ASSIGN_OR_RETURN(const bool is_same, HasNewModel(old->second));
      if (is_same) return WrittenVersion{old->first, false, highest};
    }
    // A file, which is no version, may have the number as its name.
    for (int64_t number = highest;
         number < std::numeric_limits<int64_t>::max();) {
      const fs::path path = folder_ / absl::StrCat(++number);
      TROUPE_ASSIGN_OR_RETURN(const FileKind kind, disk_.KindOfEntry(path));
      if (kind != FileKind::kAbsent) continue;
      TROUPE_RETURN_IF_ERROR(disk_.Rename(new_, path));
      return WrittenVersion{number, true, number};
    }
    return FailedPrecondition("no version can follow ", highest, " in ",
                              folder_.string(), "; give that a lower number");
  }

  // Makes plain files of whichever model is in force, and removes the rest. It
  // may itself be cut short and done again.
  absl::Status Settle() {
    TROUPE_ASSIGN_OR_RETURN(const FileKind kind, disk_.KindOfEntry(current_));
    if (kind != FileKind::kAbsent) {
      TROUPE_RETURN_IF_ERROR(kind == FileKind::kLink ? SettleLinks()
                                                     : SettleFolder());
      // At once, so that no reader takes half of it for a model.
      TROUPE_RETURN_IF_ERROR(
          disk_.Rename(current_, current_.parent_path() / "spent"));
    }
    return disk_.RemoveTree(current_.parent_path());
  }

 private:
  // The version may have gained other files since, such as warm-up requests.
  absl::StatusOr<bool> HasNewModel(const fs::path& version) const {
    constexpr int64_t kComparedBytes = 1 << 20;
    TROUPE_ASSIGN_OR_RETURN(auto files, disk_.ListTree(new_));
    // The index is small, and has the checksums of the variables.
    std::stable_partition(files.begin(), files.end(),
                          [](const std::string& file) {
                            return file == IndexFileName(VariablesPrefixIn(""));
                          });
    for (const std::string& file : files) {
      TROUPE_ASSIGN_OR_RETURN(const FileRange ours,
                              FileRange::Open(new_ / file));
      const absl::StatusOr<FileRange> theirs = FileRange::Open(version / file);
      if (!theirs.ok() || theirs->size() != ours.size()) return false;
      for (int64_t begin = 0; begin < ours.size(); begin += kComparedBytes) {
        const int64_t end = begin + kComparedBytes;
        TROUPE_ASSIGN_OR_RETURN(const std::string piece,
                                ours.Part(begin, end).Text());
        if (theirs->Part(begin, end).Text().value_or("") != piece) return false;
      }
    }
    return true;
  }

  absl::StatusOr<bool> HasGraph() const {
    TROUPE_ASSIGN_OR_RETURN(const std::string graph,
                            GraphFileIn(folder_, disk_));
    return fs::path(graph).parent_path() == folder_;
  }

  // What the model in the folder may consist of, with its graphs first. Of the
  // assets these are only the ones that it names, as others may be the user's.
  absl::StatusOr<std::vector<std::string>> FilesInPlace() const {
    // The text comes first, since the binary graph hides it.
    std::vector<std::string> files = {kTextGraph, kBinaryGraph, kKerasMetadata,
                                      "fingerprint.pb"};
    const fs::path prefix = VariablesPrefixIn("");
    files.push_back(IndexFileName(prefix));
    TROUPE_ASSIGN_OR_RETURN(
        const auto names, disk_.ListIfPresent(folder_ / prefix.parent_path()));
    for (const std::string& name : names) {
      if (ShardsOfDataFile(name, prefix.filename()) > 0)
        files.push_back(prefix.parent_path() / name);
    }
    TROUPE_ASSIGN_OR_RETURN(const auto assets,
                            disk_.ListTree(folder_ / "assets"));
    TROUPE_ASSIGN_OR_RETURN(const bool has_graph, HasGraph());
    if (assets.empty() || !has_graph) return files;
    TROUPE_ASSIGN_OR_RETURN(const std::string graph,
                            GraphFileIn(folder_, disk_));
    const absl::StatusOr<std::set<std::string>> named = AssetsNamedIn(graph);
    // A damaged model can be replaced too.
    if (absl::IsInvalidArgument(named.status())) return files;
    TROUPE_RETURN_IF_ERROR(named.status());
    for (const std::string& asset : assets) {
      if (named->contains(asset)) files.push_back("assets/" + asset);
    }
    return files;
  }

  // Each is gone from the disk before the next goes.
  absl::Status RemoveFiles(const std::vector<std::string>& files) const {
    for (const std::string& file : files) {
      const fs::path path = folder_ / file;
      TROUPE_ASSIGN_OR_RETURN(const FileKind kind, disk_.KindOfEntry(path));
      if (kind == FileKind::kAbsent) continue;
      TROUPE_RETURN_IF_ERROR(disk_.Remove(path));
      TROUPE_RETURN_IF_ERROR(disk_.SyncFolder(path.parent_path()));
    }
    return absl::OkStatus();
  }

  absl::Status SwitchByLinks(const std::vector<std::string>& outgoing) const {
    TROUPE_ASSIGN_OR_RETURN(const auto incoming, disk_.ListTree(new_));
    const std::set<std::string> needed(incoming.begin(), incoming.end());
    std::set<std::string> files = needed;
    files.insert(outgoing.begin(), outgoing.end());
    for (const std::string& file : files) {
      const fs::path path = folder_ / file;
      TROUPE_ASSIGN_OR_RETURN(const FileKind kind, disk_.KindOf(path));
      if (kind == FileKind::kFile) {
        TROUPE_RETURN_IF_ERROR(ReplaceWithCopy(old_ / file, path, disk_));
      } else if (!needed.contains(file)) {
        continue;
      } else if (kind != FileKind::kAbsent) {
        return InvalidArgument("cannot write ", path.string(),
                               ": it is not a regular file");
      }
      // The link is relative, so that it holds wherever the folder is mounted.
      TROUPE_RETURN_IF_ERROR(disk_.MakeFolder(path.parent_path()));
      TROUPE_ASSIGN_OR_RETURN(const std::string place,
                              disk_.Canonical(path.parent_path()));
      TROUPE_RETURN_IF_ERROR(ReplaceWithLink(
          path, (current_ / file).lexically_relative(place), disk_));
    }
    return ReplaceWithLink(current_, new_.filename(), disk_);
  }

  absl::Status SettleLinks() const {
    std::set<std::string> files;
    for (const fs::path& model : {old_, new_}) {
      TROUPE_ASSIGN_OR_RETURN(const auto own, disk_.ListTree(model));
      files.insert(own.begin(), own.end());
    }
    for (const std::string& file : files) {
      const fs::path path = folder_ / file;
      TROUPE_ASSIGN_OR_RETURN(const std::string target, disk_.ReadLink(path));
      if (!IsSwapLink(target)) continue;
      TROUPE_ASSIGN_OR_RETURN(const bool stays, disk_.Exists(current_ / file));
      TROUPE_RETURN_IF_ERROR(stays
                                 ? ReplaceWithCopy(path, current_ / file, disk_)
                                 : RemoveFiles({file}));
    }
    return RemoveTemporariesOf(files);
  }

  absl::Status SettleFolder() const {
    TROUPE_ASSIGN_OR_RETURN(const auto files,
                            FilesOfSavedModel(current_, disk_));
    TROUPE_ASSIGN_OR_RETURN(const bool has_graph, HasGraph());
    if (!has_graph) {
      TROUPE_ASSIGN_OR_RETURN(const auto outgoing, FilesInPlace());
      TROUPE_RETURN_IF_ERROR(RemoveFiles(outgoing));
      for (const std::string& file : files)
        TROUPE_RETURN_IF_ERROR(
            ReplaceWithCopy(folder_ / file, current_ / file, disk_));
    }
    return RemoveTemporariesOf({files.begin(), files.end()});
  }

  // A kill leaves them, and one among the assets would be taken for an asset.
  absl::Status RemoveTemporariesOf(const std::set<std::string>& files) const {
    std::set<fs::path> parents;
    for (const fs::path file : files) parents.insert(file.parent_path());
    for (const fs::path& parent : parents) {
      TROUPE_ASSIGN_OR_RETURN(const auto names,
                              disk_.ListIfPresent(folder_ / parent));
      for (const std::string& name : names) {
        const size_t mark = name.rfind(OutputFile::kTemporaryMark);
        if (mark != std::string::npos && !files.contains(parent / name) &&
            files.contains(parent / name.substr(0, mark)))
          TROUPE_RETURN_IF_ERROR(disk_.Remove(folder_ / parent / name));
      }
    }
    return absl::OkStatus();
  }

  const FileSystem& disk_;
  FileLock lock_;
  fs::path folder_;  // Without links.
  fs::path current_;
  fs::path old_;
  fs::path new_;
};

}  // namespace

absl::Status ReplaceSavedModel(
    const std::string& folder,
    absl::FunctionRef<absl::Status(const std::string& draft)> write,
    const FileSystem& disk) {
  ModelSwap swap(disk);
  TROUPE_RETURN_IF_ERROR(swap.Open(folder));
  absl::Status switched = swap.Switch(write);
  if (switched.ok()) return swap.Settle();
  disk.WarnIfFailed(swap.Settle());
  return switched;
}

absl::StatusOr<WrittenVersion> AddModelVersion(
    const std::string& folder,
    absl::FunctionRef<absl::Status(const std::string& draft)> write,
    const FileSystem& disk) {
  ModelSwap swap(disk);
  TROUPE_RETURN_IF_ERROR(swap.Open(folder));
  absl::StatusOr<WrittenVersion> version = swap.AddVersion(write);
  disk.WarnIfFailed(swap.Settle());
  return version;
}

absl::Status CheckFolderOfVersions(const std::string& folder,
                                   const FileSystem& disk) {
  TROUPE_ASSIGN_OR_RETURN(const std::string graph, GraphFileIn(folder, disk));
  if (graph.empty()) return absl::OkStatus();
  return FailedPrecondition(
      folder,
      " is itself a SavedModel, and so cannot hold versions; move its "
      "files into ",
      (fs::path(folder) / "1").string(), ", or choose another folder");
}

absl::Status PrepareForSavedModel(const std::string& folder,
                                  const FileSystem& disk) {
  ModelSwap swap(disk);
  TROUPE_RETURN_IF_ERROR(swap.Open(folder));
  return OutputFile(fs::path(folder) / kBinaryGraph, disk).status();
}

bool IsSwapLink(const std::string& target) {
  const std::string mark = absl::StrCat("/", kSwappedModel, "/");
  const std::string normal = fs::path(target).lexically_normal();
  return absl::StrContains("/" + normal, mark);
}

}  // namespace troupe
