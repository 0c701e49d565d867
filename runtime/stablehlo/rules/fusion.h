#ifndef TROUPE_RUNTIME_STABLEHLO_RULES_FUSION_H_
#define TROUPE_RUNTIME_STABLEHLO_RULES_FUSION_H_

#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {

// Gives `product` as the node's output, after what the optimiser has fused into
// the node, if anything. It fuses when some of a plan's devices are CPUs.
absl::Status GiveProduct(OpContext& op, Value product);

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_RULES_FUSION_H_
