#ifndef TROUPE_CLUSTER_TRAINING_TRAINED_MODEL_H_
#define TROUPE_CLUSTER_TRAINING_TRAINED_MODEL_H_

#include <map>
#include <string>
#include <vector>

#include "actors/client/client_session.h"
#include "cluster/state/state_holder.h"
#include "cluster/training/prepare/job_graph.h"

namespace troupe {

// Whether the output gets its variables by the model's own saver.
bool HasOwnSaver(const Model& model);

// Each writes a SavedModel to `folder`, as ReplaceSavedModel does.

// A copy of the model, with what its saver finds in `session`.
absl::Status WriteWithOwnSaver(const JobGraph& graph, ClientSession& session,
                               const std::string& folder);

// The model gains a saver for `holders`, whose parts `values` has by their
// keys.
absl::Status WriteWithNewSaver(const JobGraph& graph,
                               const std::vector<StateHolder>& holders,
                               const std::map<std::string, Tensor>& values,
                               const std::string& folder);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_TRAINED_MODEL_H_
