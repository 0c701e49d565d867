#include "runtime/graph/state_kind.h"

#include "runtime/graph/ops/op_registry.h"

namespace troupe {

bool GivesReference(const std::string& op) {
  return BuiltinOps().Find(op)->outputs[0].is_ref;
}

StateKind StateKindOf(const std::string& op) {
  const OpTraits& traits = BuiltinTraits(op);
  if (traits.holds == Holds::kVariable)
    return GivesReference(op) ? StateKind::kReferenceVariable
                              : StateKind::kResourceVariable;
  if (traits.holds == Holds::kTable) return StateKind::kStaticTable;
  if (traits.holds == Holds::kMutableTable) return StateKind::kMutableTable;
  if (traits.large_constant) return StateKind::kConstant;
  if (op == kRandomStreamsHolder) return StateKind::kRandomStreams;
  return op == kLentFileHolder ? StateKind::kLentFile : StateKind::kOther;
}

}  // namespace troupe
