// How the transports between processes tell that a peer is frozen or cut off.
#ifndef TROUPE_ACTORS_NETWORK_HEARTBEATS_H_
#define TROUPE_ACTORS_NETWORK_HEARTBEATS_H_

#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/core/cancellation.h"

namespace troupe {

// Silence is counted in ticks and not by the clock, so that a process that was
// itself frozen does not blame the others.
inline constexpr int kTicksPerTimeout = 20;
inline constexpr int kTicksUntilLost = kTicksPerTimeout - 1;
inline constexpr int kTicksBetweenPings = 4;

// Why a peer is lost.
inline constexpr char kGaveUp[] =
    "it gave up on this process, which had been silent too long";
inline std::string WasSilentFor(Clock::duration timeout) {
  return absl::StrCat("it was silent for ",
                      std::chrono::duration<double>(timeout).count(),
                      " s, so it is frozen or cut off");
}

}  // namespace troupe

#endif  // TROUPE_ACTORS_NETWORK_HEARTBEATS_H_
