#ifndef TROUPE_PARTITION_DISTRIBUTE_CUT_VERIFY_H_
#define TROUPE_PARTITION_DISTRIBUTE_CUT_VERIFY_H_

#include "absl/status/status.h"
#include "proto/plan.pb.h"

namespace troupe {

// Checks what would otherwise show as a hang: that each input is in its node's
// partition, that each `_Recv` and each fetch has exactly one sender, of its
// type, and that no transfers wait for each other in a circle. A fault is
// INTERNAL, since a pass made it.
absl::Status VerifyPlan(const pb::Plan& plan);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_CUT_VERIFY_H_
