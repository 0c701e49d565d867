// A job's `set` fields.
#ifndef TROUPE_CLUSTER_TRAINING_PREPARE_SETTINGS_H_
#define TROUPE_CLUSTER_TRAINING_PREPARE_SETTINGS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/graph.pb.h"
#include "proto/job.pb.h"
#include "runtime/core/tensor.h"

namespace troupe {

struct Setting {
  std::string variable;  // The name of its holder.
  double number = 0;
  Tensor value;  // The number, in the variable's type and shape.
};

// Checks what can be told from the job alone.
absl::Status CheckSettingFields(const pb::Job& job);

// The combinations of their values. It is only right for checked fields.
int64_t CountTrials(const pb::Job& job);

// Checks every value, and gives each variable's first. `holders` are those of
// the state that the job's steps use.
absl::StatusOr<std::vector<Setting>> FindSettings(
    const pb::Job& job, const std::vector<pb::NodeDef>& holders);

// The shortest text that reads back as `number`.
std::string NumberText(double number);

}  // namespace troupe

#endif  // TROUPE_CLUSTER_TRAINING_PREPARE_SETTINGS_H_
