// The files that a scoring job has beside its output while it runs.
#ifndef TROUPE_CLUSTER_SCORING_SCORING_FILES_H_
#define TROUPE_CLUSTER_SCORING_SCORING_FILES_H_

#include <list>
#include <string>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "runtime/io/file_lock.h"

namespace troupe {

// Beside the job's `out`, or in its checkpoint dir if it has one.
std::string PartialResultsPath(const pb::Job& job);

// Keeps other runs from the job's output and partial results while the locks
// last. It also makes their folders, and removes the part of an output that a
// killed run has left. `disk` must outlive the locks.
absl::StatusOr<std::list<FileLock>> ClaimScoringFiles(
    const pb::Job& job, const FileSystem& disk = FileSystem::Local());

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_SCORING_FILES_H_
