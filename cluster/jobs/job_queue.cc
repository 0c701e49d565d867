#include "cluster/jobs/job_queue.h"

#include <algorithm>
#include <utility>

#include "cluster/jobs/job_paths.h"
#include "cluster/training/run_job.h"

namespace troupe {
namespace {

using Record = pb::JobRecord;

constexpr std::chrono::milliseconds kScheduleInterval{200};
constexpr std::chrono::seconds kProgressStoreInterval{3};
// A job may hear of a worker's death before the master does, and under MPI the
// other ranks are about to go too.
constexpr std::chrono::seconds kTimeBeforeRestart{1};
constexpr std::chrono::seconds kTimeForWorkersToReturn{10};

std::string Workers(int64_t count) {
  return absl::StrCat(count, count == 1 ? " worker" : " workers");
}

}  // namespace

absl::StatusOr<std::shared_ptr<JobQueue>> JobQueue::Open(
    const Options& options) {
  std::shared_ptr<JobQueue> queue(new JobQueue(options));
  TROUPE_ASSIGN_OR_RETURN(queue->folder_,
                          StateFolder::Open(options.state_folder));
  TROUPE_ASSIGN_OR_RETURN(queue->store_,
                          JobStore::Open(queue->folder_->store_path()));
  TROUPE_RETURN_IF_ERROR(queue->Recover());
  return queue;
}

absl::Status JobQueue::Recover() {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Record> records, store_->List());
  std::set<uint64_t> models;
  for (const Record& record : records) {
    if (IsFinished(record)) continue;
    models.insert(record.upload());
    Entry& entry = entries_[record.id()];
    entry.record = record;
    entry.keeps_place_until = Clock::now() + kTimeForWorkersToReturn;
    if (record.cancel_requested()) {
      SetState(Record::CANCELLED, "", entry.record);
    } else {
      SetState(Record::QUEUED, "the master has started again", entry.record);
    }
    Announce(entry);
  }
  return folder_->RemoveModelsExcept(models);
}

void JobQueue::Start(Client& client) {
  client_ = &client;
  scheduler_ = std::thread([this] { KeepScheduling(); });
}

void JobQueue::Stop() {
  std::call_once(stopped_, [this] {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    for (auto& [id, entry] : entries_) {
      if (entry.stop != nullptr) entry.stop->Cancel();
    }
    changed_.notify_all();
    changed_.wait(lock, [this] {
      return std::ranges::all_of(entries_, [](const auto& entry) {
        return entry.second.workers.empty();
      });
    });
    next_store_ = {};
    Tidy();
    lock.unlock();
    if (scheduler_.joinable()) scheduler_.join();
  });
}

absl::StatusOr<Record> JobQueue::Submit(HostId sender,
                                        const pb::JobRequest::Submit& request) {
  TROUPE_RETURN_IF_ERROR(folder_->Claim(sender, request.upload()));
  absl::StatusOr<Record> record = Admit(request);
  if (!record.ok()) folder_->RemoveModel(request.upload());
  return record;
}

absl::StatusOr<Record> JobQueue::Admit(const pb::JobRequest::Submit& request) {
  if (!StaysWithin(request.job().model()))
    return InvalidArgument("the job's model is not within its upload");
  TROUPE_RETURN_IF_ERROR(CheckJobPaths(request.job(), files_));
  TROUPE_ASSIGN_OR_RETURN(
      const JobSize size,
      CheckJob(
          WithModelIn(folder_->ModelFolder(request.upload()), request.job())));
  TROUPE_ASSIGN_OR_RETURN(const pb::ClusterStatus members, Members());
  if (const int most = std::max(fixed_workers_, members.worker_size());
      fixed_workers_ > 0 && size.workers > most) {
    return BlameField(
        "replicas",
        FailedPrecondition("the job can never fit: it needs ",
                           Workers(size.workers), " and the cluster has ", most,
                           "; use fewer replicas, or a larger cluster"));
  }
  Record record = NewRecord(request.job(), size, request.max_restarts());
  record.set_upload(request.upload());

  const std::lock_guard lock(mutex_);
  if (stopping_) return Unavailable("the cluster is shutting down");
  TROUPE_RETURN_IF_ERROR(store_->Add(record));
  folder_->LogOf(record.id()).AddState(record);
  Entry& entry = entries_[record.id()];
  entry.record = record;
  Schedule(members);
  changed_.notify_all();
  return entry.record;
}

absl::StatusOr<std::vector<Record>> JobQueue::List() {
  const std::lock_guard lock(mutex_);
  TROUPE_ASSIGN_OR_RETURN(std::vector<Record> records, store_->List());
  for (Record& record : records) {
    if (const auto found = entries_.find(record.id()); found != entries_.end())
      record = found->second.record;
  }
  return records;
}

absl::StatusOr<Record> JobQueue::Get(JobId id) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  return found != entries_.end() ? found->second.record : store_->Get(id);
}

absl::Status JobQueue::Cancel(JobId id) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  TROUPE_ASSIGN_OR_RETURN(Record record, found != entries_.end()
                                             ? found->second.record
                                             : store_->Get(id));
  if (found == entries_.end() || IsFinished(record))
    return CheckCancellable(record);
  record.set_cancel_requested(true);
  if (record.state() == Record::QUEUED) SetState(Record::CANCELLED, "", record);
  TROUPE_RETURN_IF_ERROR(store_->Update(record));
  Entry& entry = found->second;
  entry.record = record;
  if (IsFinished(record)) {
    folder_->LogOf(id).AddState(record);
  } else {
    entry.stop->Cancel();
  }
  changed_.notify_all();
  return absl::OkStatus();
}

absl::StatusOr<pb::ClusterStatus> JobQueue::Members() {
  pb::Request request;
  request.mutable_get_status()->set_skip_workers(true);
  TROUPE_ASSIGN_OR_RETURN(const pb::Reply reply, client_->CallMaster(request));
  return reply.status();
}

void JobQueue::KeepScheduling() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    lock.unlock();
    const absl::StatusOr<pb::ClusterStatus> members = Members();
    lock.lock();
    if (stopping_) break;
    if (members.ok()) Schedule(*members);
    Tidy();
    if (entries_.empty()) {
      changed_.wait(lock);
    } else {
      changed_.wait_for(lock, kScheduleInterval);
    }
  }
}

// No job overtakes an earlier one that only has to wait its turn, so a large
// job cannot starve. One that the cluster is too small for holds up nobody.
void JobQueue::Schedule(const pb::ClusterStatus& members) {
  const int64_t ready =
      std::ranges::count(members.worker(), false, &pb::WorkerStatus::lost);
  const Clock::time_point now = Clock::now();
  JobId first_in_line = 0;
  for (auto& [id, entry] : entries_) {
    Record& record = entry.record;
    if (record.state() != Record::QUEUED) continue;
    const std::vector<const pb::WorkerRef*> free = FreeWorkers(members);
    const int needed = record.workers();
    bool is_in_line = true;
    if (now < entry.earliest_start) {
      // Its note still says what went wrong.
    } else if (needed > ready) {
      is_in_line = now < entry.keeps_place_until;
      record.set_note(absl::StrCat(
          "it needs ", Workers(needed), " and the cluster has ", ready,
          is_in_line ? "; waiting for the rest to return"
                     : ", so it can never start unless more join"));
    } else if (const Entry* rival = FindRival(entry)) {
      record.set_note(absl::StrCat("waiting for job ", rival->record.id(),
                                   ", which writes to the same folder"));
      is_in_line = false;
    } else if (first_in_line != 0) {
      record.set_note(absl::StrCat("waiting behind job ", first_in_line));
    } else if (needed > std::ssize(free)) {
      record.set_note(absl::StrCat("waiting for ", Workers(needed), ", with ",
                                   free.size(), " free"));
    } else {
      Launch(entry, {free.data(), static_cast<size_t>(needed)});
      is_in_line = false;
    }
    if (is_in_line && first_in_line == 0) first_in_line = id;
  }
}

std::vector<const pb::WorkerRef*> JobQueue::FreeWorkers(
    const pb::ClusterStatus& members) const {
  std::set<Endpoint> busy;
  for (const auto& [id, entry] : entries_)
    busy.insert(entry.workers.begin(), entry.workers.end());
  std::vector<const pb::WorkerRef*> free;
  for (const pb::WorkerStatus& worker : members.worker()) {
    if (!worker.lost() && !busy.contains(worker.ref().endpoint()))
      free.push_back(&worker.ref());
  }
  return free;
}

const JobQueue::Entry* JobQueue::FindRival(const Entry& entry) const {
  for (const auto& [id, other] : entries_) {
    if (!other.workers.empty() &&
        WriteToSameFolder(entry.record.job(), other.record.job()))
      return &other;
  }
  return nullptr;
}

void JobQueue::Launch(Entry& entry,
                      absl::Span<const pb::WorkerRef* const> workers) {
  if (entry.thread.joinable()) entry.thread.join();
  SetState(Record::RUNNING, "", entry.record);
  for (const pb::WorkerRef* worker : workers) {
    entry.workers.push_back(worker->endpoint());
    entry.record.add_device(worker->device());
  }
  Announce(entry);
  entry.stop = std::make_unique<CancellationToken>();
  entry.thread = std::thread([this, &entry] { Run(entry); });
}

void JobQueue::Run(Entry& entry) {
  std::unique_lock lock(mutex_);
  const pb::Job job = WithModelIn(folder_->ModelFolder(entry.record.upload()),
                                  entry.record.job());
  JobLog log = folder_->LogOf(entry.record.id());
  const RunJobOptions options = {
      .workers = entry.workers,
      .stop = entry.stop.get(),
      .on_progress =
          [&](const JobProgress& progress) {
            log.AddProgress(progress);
            const std::lock_guard progress_lock(mutex_);
            SetProgress(progress, entry.record);
            entry.is_stored = false;
          },
      .on_log = [&](const std::string& line) { log.Add(line); }};
  lock.unlock();
  // Links, and the allowed folders themselves, may have changed meanwhile.
  const absl::Status allowed = CheckJobPaths(job, files_);
  const absl::StatusOr<JobProgress> result =
      allowed.ok()
          ? RunJob(job, {client_->shared_from_this(), client_}, options)
          : allowed;
  lock.lock();
  Conclude(entry, result);
}

void JobQueue::Conclude(Entry& entry,
                        const absl::StatusOr<JobProgress>& result) {
  Record& record = entry.record;
  if (result.ok()) SetProgress(*result, record);
  if (result.ok() && !result->stopped) {
    SetState(Record::SUCCEEDED, "", record);
  } else if (record.cancel_requested()) {
    SetState(Record::CANCELLED, "", record);
  } else if (stopping_) {
    SetState(Record::QUEUED, "the cluster was shut down", record);
  } else if (IsWorkerLoss(result.status())) {
    RestartOrFail(result.status(), record);
    entry.earliest_start = Clock::now() + kTimeBeforeRestart;
    entry.keeps_place_until = Clock::now() + kTimeForWorkersToReturn;
  } else {
    SetFailed(result.status(), record);
  }
  entry.workers.clear();
  Announce(entry);
  changed_.notify_all();
}

void JobQueue::Announce(Entry& entry) {
  folder_->LogOf(entry.record.id()).AddState(entry.record);
  Store(entry);
}

// What has happened stays true if the disk is full; Tidy tries again.
void JobQueue::Store(Entry& entry) {
  const absl::Status stored = store_->Update(entry.record);
  if (entry.store_error != stored || stopping_)
    FileSystem::Local().WarnIfFailed(Annotate(
        stored,
        absl::StrCat("cannot store the state of job ", entry.record.id())));
  entry.store_error = stored;
  entry.is_stored = stored.ok();
}

void JobQueue::Tidy() {
  const bool is_time_to_store = Clock::now() >= next_store_;
  if (is_time_to_store) next_store_ = Clock::now() + kProgressStoreInterval;
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    if (entry.workers.empty() && entry.thread.joinable()) entry.thread.join();
    if (is_time_to_store && !entry.is_stored) Store(entry);
    if (IsFinished(entry.record) && entry.is_stored) {
      folder_->RemoveModel(entry.record.upload());
      next = entries_.erase(next);
    } else {
      ++next;
    }
  }
}

}  // namespace troupe
