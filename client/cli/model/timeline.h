// What `troupe run` makes of a traced step.
#ifndef TROUPE_CLIENT_CLI_MODEL_TIMELINE_H_
#define TROUPE_CLIENT_CLI_MODEL_TIMELINE_H_

#include <json/value.h>

#include <string>

#include "absl/status/status.h"
#include "actors/options.h"

namespace troupe {

// A list of `op`, `calls`, `us` and `costliest_node`, the costliest op first. A
// loop or a conditional is not charged for its body.
Json::Value ProfileOf(const RunMetadata& metadata);
void PrintProfile(const Json::Value& profile);

// In the Trace Event format, which Perfetto opens.
absl::Status WriteTrace(const RunMetadata& metadata, const std::string& path);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_MODEL_TIMELINE_H_
