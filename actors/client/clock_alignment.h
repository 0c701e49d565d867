#ifndef TROUPE_ACTORS_CLIENT_CLOCK_ALIGNMENT_H_
#define TROUPE_ACTORS_CLIENT_CLOCK_ALIGNMENT_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "actors/options.h"

namespace troupe {

// The `_Send` and `_Recv` of each transfer between workers, as indices of
// `metadata.nodes`.
std::vector<std::pair<size_t, size_t>> MatchTransfers(
    const RunMetadata& metadata);

// Moves each device's timings onto the clock of a client that saw the step last
// from `start_ns` to `end_ns`, so that all lie within that time and nothing is
// received before it is sent. Timings that already agree with this stay as they
// are.
void AlignClocks(int64_t start_ns, int64_t end_ns, RunMetadata& metadata);

}  // namespace troupe

#endif  // TROUPE_ACTORS_CLIENT_CLOCK_ALIGNMENT_H_
