// The part of `troupe plan` that says what accelerators would run.
#ifndef TROUPE_CLIENT_CLI_MODEL_PLAN_GROUPS_H_
#define TROUPE_CLIENT_CLI_MODEL_PLAN_GROUPS_H_

#include <json/value.h>

#include <cstdint>
#include <string>

#include "partition/place/device_name.h"
#include "proto/plan.pb.h"

namespace troupe {

// Adds `groups` and `on_host` to each of `partitions` that an accelerator runs.
// If `folder` is not empty, it writes the groups' modules there.
absl::Status DescribeGroups(const pb::Plan& plan, const DeviceSet& devices,
                            int64_t rows, const std::string& folder,
                            Json::Value& partitions);

// Prints nothing if no partition has an accelerator.
void PrintGroups(const Json::Value& partitions);

}  // namespace troupe

#endif  // TROUPE_CLIENT_CLI_MODEL_PLAN_GROUPS_H_
