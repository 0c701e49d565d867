// A traced step's timings, from a worker to the client's RunMetadata.
#ifndef TROUPE_ACTORS_TIMINGS_H_
#define TROUPE_ACTORS_TIMINGS_H_

#include <string>
#include <vector>

#include "actors/options.h"
#include "runtime/executor/program.h"

namespace troupe {

// A time as timings give it: in nanoseconds since 1970.
int64_t WallTime();

// A serialized pb::StepTimings. The two ends of a transfer get the same name,
// "TENSOR to DEVICE" or "TENSOR to client".
Tensor EncodeTimings(const std::vector<NodeTiming>& timings);

absl::Status AddTimings(const Tensor& encoded, const std::string& device,
                        RunMetadata& metadata);

}  // namespace troupe

#endif  // TROUPE_ACTORS_TIMINGS_H_
