// What ties partial results to the job that made them.
#ifndef TROUPE_CLUSTER_SCORING_SCORING_IDENTITY_H_
#define TROUPE_CLUSTER_SCORING_SCORING_IDENTITY_H_

#include "cluster/scoring/partial_results.h"
#include "cluster/scoring/scoring_graph.h"

namespace troupe {

// The model counts by its contents, since a submitted one is a copy. The
// workers, and how the job is spread over them, do not count.
absl::StatusOr<ScoringIdentity> IdentityOf(const pb::Job& job,
                                           const ScoringGraph& graph);

// Of the path, size and time of change of each file that the job reads.
absl::StatusOr<uint64_t> IdentityOfData(const ScoringGraph& graph);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_SCORING_IDENTITY_H_
