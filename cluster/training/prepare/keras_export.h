// What a job knows of the models that troupe.keras.export_training writes.
// docs/formats.md describes their versions.
#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_KERAS_EXPORT_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_KERAS_EXPORT_H_

#include <string>
#include <vector>

#include "partition/session_graph.h"
#include "runtime/io/model/model.h"

namespace troupe {

// 0 for a model from elsewhere. `graph` holds the model's. A version that is
// newer than this Troupe is FAILED_PRECONDITION.
absl::StatusOr<int> KerasExportVersion(const Model& model,
                                       const SessionGraph& graph);

// Keras before 3.16 made version 1 hold a second copy of each weight, which
// TensorFlow loads and no step changes. These nodes bring the copies up to
// date.
std::vector<std::string> WeightCopiers(const Model& model);

// The reasons to make a version 1 export again. `evaluation` is the signature
// that the job evaluates, and may be empty.
absl::StatusOr<std::vector<std::string>> FaultsOfVersion1(
    const Model& model, const SessionGraph& graph, const Signature& evaluation);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_KERAS_EXPORT_H_
