#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_REFINER_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_REFINER_H_

#include <string>
#include <vector>

#include "runtime/stablehlo/saved/instruction.h"
#include "runtime/stablehlo/saved/writer.h"

namespace troupe::saved {

// Interprets a module with static shapes for its arguments. It computes the
// integers that follow from shapes, and writes every other op with static
// types. A call is replaced by the function's body, and a branch on a known
// value by the side that is taken, so the code for other platforms falls away.
// After an error it must not be used again.
class Refiner {
 public:
  // The module and the writer must outlive it.
  Refiner(const Module& module, Writer& writer, bool check_assertions)
      : module_(module),
        writer_(writer),
        check_assertions_(check_assertions),
        values_(module.value_count) {}

  // Writes the region's ops into the writer's open region.
  absl::StatusOr<Values> Inline(const Region& region, Values args);

 private:
  absl::StatusOr<Values> RefineOps(const Region& region, Values args);
  absl::StatusOr<Values> RefineOp(const Op& op, Values operands);
  absl::StatusOr<Values> RefineBranches(Instruction branch);
  absl::StatusOr<Values> RefineLoop(const Instruction& loop);
  absl::StatusOr<Values> RefinePlain(const Instruction& instruction);
  absl::StatusOr<std::string> RefineScalarRegion(const Region& region);
  absl::StatusOr<const Region*> FindFunction(const AttrPtr& name);
  absl::Status Bind(absl::Span<const Definition> definitions, Values values);
  absl::Status Spend(size_t steps);

  // These are in custom_calls.cc.
  absl::StatusOr<Values> RefineCustomCall(Instruction call, const Attr& extras);
  absl::StatusOr<Values> RefineReduceWindow(Instruction call);
  absl::StatusOr<Values> RefineTopK(Instruction call, int64_t k);
  absl::StatusOr<Values> RefineApproxTopK(Instruction call, const Attr& extras,
                                          bool dynamic);
  absl::StatusOr<const Region*> CalledFunction(const Instruction& call);

  const Module& module_;
  Writer& writer_;
  const bool check_assertions_;
  // No region is entered twice at once, so each saved value needs one place.
  Values values_;
  std::vector<const Region*> entered_;
  size_t steps_ = 0;
};

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_REFINER_H_
