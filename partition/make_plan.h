#ifndef TROUPE_PARTITION_MAKE_PLAN_H_
#define TROUPE_PARTITION_MAKE_PLAN_H_

#include <optional>
#include <set>
#include <string>

#include "partition/distribute/replicate/replicate.h"
#include "partition/distribute/stage/report.h"
#include "partition/session_graph.h"
#include "runtime/core/cancellation.h"
#include "runtime/device/kernel_registry.h"

namespace troupe {

class SupportCheck;

struct PlanSettings {
  const KernelRegistry* kernels = nullptr;
  // A plan that lies wholly on one of these devices is leased.
  std::set<std::string> leasable_devices;
  bool optimize = true;
  Replication replication;
  std::optional<int64_t> seed;  // For random ops that have none.
  // Without that, for those of them that must draw alike on all replicas.
  int64_t common_seed = 0;
  // For a plan that only workers read: a large one has `packed_nodes`.
  bool may_pack = false;
  StopSignal stop;  // Is looked at between passes.
  // If set, it gets the plan's estimate for a batch of so many rows.
  PlanReport* report = nullptr;
  int64_t report_rows = 1;
  // If set, this judges the nodes that the callable needs.
  SupportCheck* support = nullptr;
};

// Rewrites, prunes, optimises, cuts and verifies. The plan's workers have only
// their device names.
absl::StatusOr<pb::Plan> MakePlan(const SessionGraph& session,
                                  const pb::CallableOptions& options,
                                  const PlanSettings& settings);

}  // namespace troupe

#endif  // TROUPE_PARTITION_MAKE_PLAN_H_
