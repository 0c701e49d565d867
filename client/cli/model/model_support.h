// What `troupe inspect` says of whether a model runs.
#ifndef TROUPE_CLIENT_CLI_MODEL_MODEL_SUPPORT_H_
#define TROUPE_CLIENT_CLI_MODEL_MODEL_SUPPORT_H_

#include "client/cli/model/model_commands.h"
#include "client/cli/output.h"
#include "runtime/graph/graph.h"
#include "runtime/io/model/model.h"

namespace troupe {

// Judges the whole of `graph`, which is the model's, and then apart from each
// other its loading and each signature. Each gets the keys `runs`,
// `unsupported` and `ops_without_kernel` at its place in `json`. Nothing is
// run.
absl::Status DescribeSupport(const ModelFlags& flags, Model model, Graph graph,
                             Json::Value& json);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_MODEL_MODEL_SUPPORT_H_
