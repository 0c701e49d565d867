#include "runtime/stablehlo/rules/trip_count.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace troupe::hlo {
namespace {

// Sums of a few such numbers fit int32, so nothing wraps around.
bool IsModest(std::optional<int64_t> number) {
  constexpr int64_t kMostMagnitude = int64_t{1} << 28;
  return number && *number > -kMostMagnitude && *number < kMostMagnitude;
}

// `direction` compares a counter, on the left, with `limit`.
Trips TripsUntil(absl::string_view direction, int64_t first, int64_t step,
                 int64_t limit) {
  if (direction[0] == 'G') {
    first = -first;
    step = -step;
    limit = -limit;
  }
  if (direction[1] == 'E') ++limit;
  if (step <= 0) return {};
  return {std::max<int64_t>(limit - first + step - 1, 0) / step, true};
}

Trips TripsOfComparison(const Definition& comparison,
                        const std::vector<Counter>& counters) {
  for (std::string direction : {"LT", "LE", "GT", "GE"}) {
    if (!absl::EndsWith(comparison.attributes, " " + direction + ">")) continue;
    Value counted = comparison.operands[0];
    Value limit = comparison.operands[1];
    if (counted.is_constant()) {
      std::swap(counted, limit);
      direction[0] = direction[0] == 'L' ? 'G' : 'L';
    }
    for (const Counter& counter : counters) {
      const std::optional<int64_t> offset = OffsetFrom(counter.value, counted);
      if (offset && IsModest(counter.first.AsInt()) && IsModest(limit.AsInt()))
        return TripsUntil(direction, *counter.first.AsInt() + *offset,
                          counter.step, *limit.AsInt());
    }
  }
  return {};
}

Trips TripsOf(Value condition, const std::vector<Counter>& counters,
              int depth) {
  constexpr int kMostDepth = 8;
  if (const std::optional<int64_t> known = condition.AsInt())
    return *known != 0 ? Trips{.is_exact = true} : Trips{0, true};
  const Definition& definition = condition.definition();
  if (definition.op == "stablehlo.compare")
    return TripsOfComparison(definition, counters);
  if (definition.op != "stablehlo.and" || depth == kMostDepth) return {};
  const Trips first = TripsOf(definition.operands[0], counters, depth + 1);
  const Trips second = TripsOf(definition.operands[1], counters, depth + 1);
  return {std::min(first.most, second.most), first.is_exact && second.is_exact};
}

}  // namespace

std::optional<int64_t> OffsetFrom(Value base, Value value) {
  if (base.rank() != 0 ||
      (base.dtype() != DType::kInt32 && base.dtype() != DType::kInt64))
    return std::nullopt;
  int64_t offset = 0;
  while (value != base) {
    const Definition& definition = value.definition();
    const bool adds = definition.op == "stablehlo.add";
    if (!adds && definition.op != "stablehlo.subtract") return std::nullopt;
    const int known = adds && definition.operands[0].is_constant() ? 0 : 1;
    const std::optional<int64_t> term = definition.operands[known].AsInt();
    if (!IsModest(term)) return std::nullopt;
    offset += adds ? *term : -*term;
    if (!IsModest(offset)) return std::nullopt;
    value = definition.operands[1 - known];
  }
  return offset;
}

Trips CountTrips(Value condition, const std::vector<Counter>& counters) {
  return TripsOf(condition, counters, 0);
}

}  // namespace troupe::hlo
