#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_FOLD_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_FOLD_H_

#include <optional>

#include "runtime/stablehlo/saved/instruction.h"

namespace troupe::saved {

// The elements of an op's one result, which has the static type `result`, if
// the op is among those that compute shapes and its operands are known. An op
// that is too ill formed to evaluate gives nothing.
std::optional<Ints> Fold(const Instruction& instruction, const Type& result);

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_FOLD_H_
