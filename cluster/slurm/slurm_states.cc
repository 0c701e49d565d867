#include "cluster/slurm/slurm_states.h"

#include <utility>

#include "absl/strings/str_split.h"

namespace troupe {

SlurmPhase PhaseOfSlurmState(absl::string_view state) {
  constexpr std::pair<SlurmPhase, absl::string_view> kStates[] = {
      {SlurmPhase::kWaiting,
       "CONFIGURING EXPEDITING LAUNCH_FAILED PENDING POWER_UP_NODE "
       "RECONFIG_FAIL REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD "
       "SPECIAL_EXIT"},
      {SlurmPhase::kRunning, "RESIZING RUNNING SIGNALING"},
      {SlurmPhase::kPaused, "STOPPED SUSPENDED"},
      {SlurmPhase::kWindingDown, "COMPLETING STAGE_OUT UPDATE_DB"},
      {SlurmPhase::kElsewhere, "REVOKED"},
      {SlurmPhase::kEnded,
       "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY "
       "PREEMPTED TIMEOUT"}};
  for (const auto& [phase, names] : kStates) {
    for (absl::string_view name : absl::StrSplit(names, ' ')) {
      if (name == state) return phase;
    }
  }
  return SlurmPhase::kUnknown;
}

}  // namespace troupe
