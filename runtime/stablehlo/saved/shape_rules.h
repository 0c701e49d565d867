#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_SHAPE_RULES_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_SHAPE_RULES_H_

#include <vector>

#include "runtime/stablehlo/saved/instruction.h"

namespace troupe::saved {

// The shapes of an op's results, as StableHLO's specification derives them from
// its operands and attributes. If the op is ill formed they may be any numbers.
absl::StatusOr<std::vector<Shape>> InferShapes(const Instruction& instruction);

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_SHAPE_RULES_H_
