#ifndef TROUPE_RUNTIME_STABLEHLO_RULES_TRUTH_H_
#define TROUPE_RUNTIME_STABLEHLO_RULES_TRUTH_H_

#include "runtime/stablehlo/ops.h"

namespace troupe::hlo {

// A scalar is true unless it is zero; any other tensor, unless it is empty.
inline Value TruthOf(Value x) {
  if (x.rank() > 0) return x.builder().Integer(DType::kBool, x.size() > 0);
  return x.dtype() == DType::kBool ? x : Unequal(x, Number(x, 0));
}

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_RULES_TRUTH_H_
