// The nodes and callables that a job adds to its model.
#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_JOB_GRAPH_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_JOB_GRAPH_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/options.h"
#include "cluster/training/prepare/job.h"
#include "cluster/training/prepare/settings.h"
#include "partition/distribute/replicate/replicate.h"
#include "partition/session_graph.h"
#include "proto/plan.pb.h"
#include "runtime/io/model/model.h"

namespace troupe {

// Training or evaluation. Each callable is fed two int64 scalars, runs the
// steps from the first to before the second, and fetches the outputs of the
// last.
struct JobPhase {
  int64_t full_steps() const { return rows / batch_size; }  // In an epoch.
  int64_t steps_an_epoch() const { return full_steps() + (last_batch ? 1 : 0); }

  std::optional<CallableOptions> full_batch;  // Unset if the data has none.
  // For the rows that an epoch's full batches leave over, if it uses them.
  std::optional<CallableOptions> last_batch;
  // The tensors to fetch, for their effects, before and after all the steps.
  std::vector<std::string> begin;
  std::vector<std::string> end;
  // The outputs are figures, whatever their shapes; else only scalars are.
  bool gives_arrays = false;
  // A step's outputs cover the steps before it too.
  bool accumulates = false;
  std::vector<std::string> labels;  // For each fetch.
  Signature signature;              // The same step, with its batch fed.
  int64_t rows = 0;
  int64_t batch_size = 1;
  std::vector<int64_t> blocks_of_order;  // See BlocksOfOrder.
};

// Devices whose random streams a checkpoint holds as one list: a single one, or
// all the stages of a replica. So a checkpoint does not record the split.
struct StreamGroup {
  std::vector<std::string> devices;
  // The numbers of the lists. Without a split, each device that trains has one.
  std::vector<int> lists;
  // Those of replica 0, for when a checkpoint has fewer replicas.
  std::vector<int> first_lists;
};

struct JobGraph {
  // `devices` are those of the session that will run it. If there are none, it
  // is checked against a cluster of the right size.
  static absl::StatusOr<JobGraph> Build(const pb::Job& job, Model model,
                                        std::vector<DeviceInfo> devices,
                                        Indexing indexing = {});

  Model model;
  pb::GraphDef additions;
  std::unique_ptr<SessionGraph> local;  // The model and the additions, with the
                                        // names that they have at the master.
  JobSize size;
  Replication replication;
  JobPhase train;
  JobPhase evaluate;  // It has no rows if the job has none.
  std::vector<StreamGroup> stream_groups;
  std::vector<Setting> settings;
  // The holders of what a validation changes, and must put back.
  std::vector<pb::NodeDef> changed_by_validation;
  std::vector<std::string> before_output;  // Targets.
  std::vector<std::string> warnings;
  std::vector<std::string> notes;
};

pb::CallableOptions ToProto(const CallableOptions& options);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_JOB_GRAPH_H_
