#ifndef TROUPE_CLUSTER_JOBS_STATE_FOLDER_H_
#define TROUPE_CLUSTER_JOBS_STATE_FOLDER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "cluster/jobs/job_log.h"
#include "runtime/io/file_lock.h"
#include "runtime/io/output_file.h"
#include "runtime/messaging/transport.h"

namespace troupe {

// A master's files: the job store, logs, and models as they are uploaded. Only
// one master at a time can have a folder open. Any thread may call the const
// functions; the others are for one at a time.
class StateFolder {
 public:
  // An empty path means a temporary folder, which is made when it is first
  // needed and goes with this object.
  static absl::StatusOr<std::unique_ptr<StateFolder>> Open(
      const std::string& path, const FileSystem& disk = FileSystem::Local());
  ~StateFolder();

  std::string store_path() const;  // Empty for a temporary folder.
  JobLog LogOf(JobId id) const;
  std::string ModelFolder(uint64_t upload) const;

  // Returns the upload's number. An error abandons the upload.
  absl::StatusOr<uint64_t> Receive(HostId sender,
                                   const pb::UploadRequest& part);
  // From now on the model stays until it is removed.
  absl::Status Claim(HostId sender, uint64_t upload);
  void AbandonUploadsOf(HostId sender);

  // A model that cannot be removed is warned of, and left to the next master.
  void RemoveModel(uint64_t upload) const;
  absl::Status RemoveModelsExcept(const std::set<uint64_t>& kept) const;

 private:
  struct Upload {
    HostId sender = 0;
    std::unique_ptr<OutputFile> file;  // The one that is on its way.
  };

  explicit StateFolder(const FileSystem& disk) : disk_(disk), lock_(disk) {}

  absl::Status Lock();
  absl::Status Write(uint64_t number, const pb::UploadRequest& part);

  const FileSystem& disk_;
  std::string path_;
  bool is_temporary_ = false;
  FileLock lock_;
  bool exists_ = false;
  std::map<uint64_t, Upload> uploads_;  // Those that are not yet claimed.
};

// Whether `path`, taken from some folder, stays within it.
bool StaysWithin(const std::string& path);

// Random, and never 0.
uint64_t RandomName();

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_STATE_FOLDER_H_
