#ifndef TROUPE_CLUSTER_JOBS_JOB_QUEUE_H_
#define TROUPE_CLUSTER_JOBS_JOB_QUEUE_H_

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "actors/client/client.h"
#include "cluster/jobs/job_store.h"
#include "cluster/jobs/state_folder.h"
#include "runtime/device/file_access.h"

namespace troupe {

// A standing cluster's jobs. It gives each its own workers, in the order of
// submission, and runs it on a thread of the master's process. A change that a
// client asks for is stored before it is acknowledged. Thread-safe; its
// functions block, and so are not for an actor's thread.
class JobQueue {
 public:
  struct Options {
    std::string state_folder;  // Empty: jobs end with this process.
    std::vector<std::string> allowed_folders;
    // If the cluster is of a set size, a job that needs more is refused.
    int fixed_workers = 0;
  };

  // Takes up the unfinished jobs of the last master. None runs until Start.
  static absl::StatusOr<std::shared_ptr<JobQueue>> Open(const Options& options);
  ~JobQueue() { Stop(); }

  // `client` must work until Stop has returned.
  void Start(Client& client);

  // Has running jobs save and go back into the queue, and waits for that.
  void Stop();

  // Takes the model that `sender` has uploaded to the folder.
  absl::StatusOr<pb::JobRecord> Submit(HostId sender,
                                       const pb::JobRequest::Submit& request);
  absl::StatusOr<std::vector<pb::JobRecord>> List();
  absl::StatusOr<pb::JobRecord> Get(JobId id);
  absl::Status Cancel(JobId id);

  StateFolder& folder() { return *folder_; }

 private:
  // A job that is unfinished, or whose end is not yet stored.
  struct Entry {
    pb::JobRecord record;
    bool is_stored = true;
    absl::Status store_error;  // The last, so that it is warned of only once.
    Clock::time_point earliest_start;
    // Until then it waits for missing workers without being overtaken.
    Clock::time_point keeps_place_until;
    std::vector<Endpoint> workers;  // While it runs.
    std::unique_ptr<CancellationToken> stop;
    std::thread thread;
  };

  explicit JobQueue(const Options& options)
      : files_(options.allowed_folders),
        fixed_workers_(options.fixed_workers) {}

  absl::Status Recover();
  absl::StatusOr<pb::JobRecord> Admit(const pb::JobRequest::Submit& request);
  absl::StatusOr<pb::ClusterStatus> Members();
  void KeepScheduling();
  void Run(Entry& entry);

  // These need the mutex.
  void Schedule(const pb::ClusterStatus& members);
  std::vector<const pb::WorkerRef*> FreeWorkers(
      const pb::ClusterStatus& members) const;
  const Entry* FindRival(const Entry& entry) const;
  void Launch(Entry& entry, absl::Span<const pb::WorkerRef* const> workers);
  void Conclude(Entry& entry, const absl::StatusOr<JobProgress>& result);
  void Announce(Entry& entry);
  void Store(Entry& entry);
  void Tidy();

  const FileAccess files_;
  const int fixed_workers_;
  std::unique_ptr<StateFolder> folder_;
  Client* client_ = nullptr;
  std::once_flag stopped_;
  std::thread scheduler_;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  std::unique_ptr<JobStore> store_;
  std::map<JobId, Entry> entries_;
  Clock::time_point next_store_;
  bool stopping_ = false;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_JOBS_JOB_QUEUE_H_
