#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_DYNAMIC_OPS_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_DYNAMIC_OPS_H_

#include "runtime/stablehlo/saved/instruction.h"
#include "runtime/stablehlo/saved/writer.h"

namespace troupe::saved {

// If the op takes sizes as operands, rewrites it as the op that takes them as
// attributes. Any other is left alone. It may write ops that feed the new one.
absl::Status MakeStatic(Instruction& instruction, Writer& writer);

// Removes the last operand, which must be known, and gives its elements.
absl::StatusOr<Ints> PopKnown(Instruction& instruction);

// Likewise, and keeps them as an attribute, or as the shape of the next result.
absl::Status PopAsAttr(Instruction& instruction, absl::string_view name);
absl::Status PopAsShape(Instruction& instruction);

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_DYNAMIC_OPS_H_
