// How often a loop runs, from the operations that its functions printed.
#ifndef TROUPE_RUNTIME_STABLEHLO_RULES_TRIP_COUNT_H_
#define TROUPE_RUNTIME_STABLEHLO_RULES_TRIP_COUNT_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "runtime/stablehlo/builder.h"

namespace troupe::hlo {

// The constant that `value` adds to `base`, an int32 or int64 scalar, if that
// is all that it does.
std::optional<int64_t> OffsetFrom(Value base, Value value);

// A variable of a loop to which each iteration adds `step`.
struct Counter {
  Value value;  // As the condition sees it.
  Value first;
  int64_t step;
};

struct Trips {
  int64_t most = std::numeric_limits<int64_t>::max();
  bool is_exact = false;
};

Trips CountTrips(Value condition, const std::vector<Counter>& counters);

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_RULES_TRIP_COUNT_H_
