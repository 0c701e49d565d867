#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_RESULT_TYPES_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_RESULT_TYPES_H_

#include <vector>

#include "runtime/stablehlo/saved/instruction.h"

namespace troupe::saved {

// Whether a value of the static type `actual` may be one of type `declared`.
bool Fits(const Type& actual, const Type& declared);

// Fails unless a value may have the type, once its shape is static.
absl::Status CheckSupported(const Type& declared);

// The static types of the results of an op that is not one of control flow.
absl::StatusOr<std::vector<Type>> ResultTypes(const Instruction& instruction);

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_RESULT_TYPES_H_
