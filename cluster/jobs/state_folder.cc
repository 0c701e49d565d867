#include "cluster/jobs/state_folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "absl/strings/numbers.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// A master that has been killed takes a moment to let go.
constexpr std::chrono::seconds kStateLockWait{2};

absl::Status UnknownUpload() {
  return FailedPrecondition(
      "the master has no such upload of a model; submit the job again");
}

}  // namespace

bool StaysWithin(const std::string& path) {
  const fs::path parts(path);
  return !path.empty() && path.find('\0') == std::string::npos &&
         parts.is_relative() &&
         std::count(parts.begin(), parts.end(), "..") == 0;
}

uint64_t RandomName() {
  std::random_device random;
  return std::uniform_int_distribution<uint64_t>(1)(random);
}

absl::StatusOr<std::unique_ptr<StateFolder>> StateFolder::Open(
    const std::string& path, const FileSystem& disk) {
  std::unique_ptr<StateFolder> folder(new StateFolder(disk));
  if (path.empty()) {
    std::error_code error;
    const fs::path parent = fs::temp_directory_path(error);
    folder->path_ = (error ? fs::path(P_tmpdir) : parent) /
                    absl::StrCat("troupe-jobs-", RandomName());
    folder->is_temporary_ = true;
    return folder;
  }
  TROUPE_RETURN_IF_ERROR(Annotate(disk.MakeFolder(path), "--state"));
  TROUPE_ASSIGN_OR_RETURN(folder->path_, disk.Canonical(path));
  folder->exists_ = true;
  TROUPE_RETURN_IF_ERROR(folder->Lock());
  return folder;
}

StateFolder::~StateFolder() {
  while (!uploads_.empty()) AbandonUploadsOf(uploads_.begin()->second.sender);
  if (is_temporary_ && exists_) disk_.WarnIfFailed(disk_.RemoveTree(path_));
}

absl::Status StateFolder::Lock() {
  TROUPE_ASSIGN_OR_RETURN(
      const bool is_ours,
      lock_.Acquire(path_ + "/master.lock", FileLock::Kind::kLastingFile,
                    kStateLockWait));
  if (is_ours) return absl::OkStatus();
  return FailedPrecondition("another master keeps its jobs in ", path_,
                            "; stop it, or choose another --state");
}

std::string StateFolder::store_path() const {
  return is_temporary_ ? "" : path_ + "/jobs.sqlite";
}

JobLog StateFolder::LogOf(JobId id) const {
  return JobLog(absl::StrCat(path_, "/job-logs/", id, ".log"), disk_);
}

std::string StateFolder::ModelFolder(uint64_t upload) const {
  return absl::StrCat(path_, "/job-models/", upload);
}

absl::StatusOr<uint64_t> StateFolder::Receive(HostId sender,
                                              const pb::UploadRequest& part) {
  if (!exists_) TROUPE_RETURN_IF_ERROR(disk_.MakeFolder(path_, S_IRWXU));
  exists_ = true;
  uint64_t number = part.upload();
  if (number == 0) uploads_[number = RandomName()].sender = sender;
  if (!uploads_.contains(number) || uploads_[number].sender != sender)
    return UnknownUpload();
  const absl::Status status = Write(number, part);
  if (status.ok()) return number;
  uploads_.erase(number);
  RemoveModel(number);
  return status;
}

absl::Status StateFolder::Write(uint64_t number,
                                const pb::UploadRequest& part) {
  if (!StaysWithin(part.path()))
    return InvalidArgument("'", part.path(), "' is not a file within a model");
  std::unique_ptr<OutputFile>& file = uploads_[number].file;
  if (file == nullptr)
    file = std::make_unique<OutputFile>(ModelFolder(number) + "/" + part.path(),
                                        disk_);
  file->Append(part.contents());
  return part.ends_file() ? std::exchange(file, nullptr)->Commit()
                          : file->status();
}

absl::Status StateFolder::Claim(HostId sender, uint64_t upload) {
  const auto found = uploads_.find(upload);
  if (found == uploads_.end() || found->second.sender != sender)
    return UnknownUpload();
  uploads_.erase(found);
  return absl::OkStatus();
}

void StateFolder::AbandonUploadsOf(HostId sender) {
  std::erase_if(uploads_, [&](const auto& entry) {
    if (entry.second.sender != sender) return false;
    RemoveModel(entry.first);
    return true;
  });
}

void StateFolder::RemoveModel(uint64_t upload) const {
  disk_.WarnIfFailed(disk_.RemoveTree(ModelFolder(upload)));
}

absl::Status StateFolder::RemoveModelsExcept(
    const std::set<uint64_t>& kept) const {
  TROUPE_ASSIGN_OR_RETURN(const auto names,
                          disk_.ListIfPresent(ParentFolder(ModelFolder(0))));
  for (const std::string& name : names) {
    if (uint64_t upload = 0;
        absl::SimpleAtoi(name, &upload) && !kept.contains(upload))
      RemoveModel(upload);
  }
  return absl::OkStatus();
}

}  // namespace troupe
