// What a scoring job reads, runs and gets, worked out before it starts.
#ifndef TROUPE_CLUSTER_SCORING_SCORING_GRAPH_H_
#define TROUPE_CLUSTER_SCORING_SCORING_GRAPH_H_

#include <set>
#include <string>
#include <vector>

#include "actors/options.h"
#include "cluster/scoring/batches.h"
#include "cluster/scoring/result_column.h"
#include "cluster/training/prepare/job.h"
#include "cluster/training/prepare/job_data.h"
#include "runtime/io/model/model.h"

namespace troupe {

struct ScoringGraph {
  // Checks the job against its model and its data.
  static absl::StatusOr<ScoringGraph> Build(const pb::Job& job,
                                            Indexing indexing = {});

  // Adds nodes, with names that start with `scope`, that read batches of `rows`
  // rows. The callable is fed a batch's number and fetches `columns`, which
  // have more rows than that if the model takes only whole batches.
  // Steps of different `reader` numbers each read ahead for themselves.
  CallableOptions AddStep(const std::string& scope, int64_t rows, int reader,
                          pb::GraphDef& additions) const;

  Model model;
  JobSize size;
  int workers_each = 1;  // Of a replica.
  Batching batching;
  bool takes_whole_batches = false;

  // The job's `predict`, with nothing left to a default but the columns.
  pb::Job::Step step;
  Signature signature;
  std::vector<InputData> data;        // For each of the signature's inputs.
  std::vector<InputData> kept;        // For each of the step's `keep`.
  std::vector<ResultColumn> columns;  // What is kept, and then the outputs.

  bool draws_random = false;
  // A node by which one batch may bear on the next; empty if there is none.
  std::string state_changer;
  std::set<std::string> warnings;
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_SCORING_SCORING_GRAPH_H_
