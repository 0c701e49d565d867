// Runs a kernel again as a recorded case ran it, but with other attributes.
#ifndef TROUPE_TESTS_KERNEL_TYPES_TRIAL_H_
#define TROUPE_TESTS_KERNEL_TYPES_TRIAL_H_

#include <vector>

#include "runtime/device/kernel.h"
#include "runtime/graph/ops/op_schema.h"

namespace troupe {

// What a kernel was given.
struct KernelCall {
  // Copies the inputs, and the values of the variables among them.
  static KernelCall Of(const OpSchema& schema, const Attributes& attrs,
                       const KernelContext& context);

  const OpSchema* schema = nullptr;
  Attributes attrs;
  std::vector<Tensor> inputs;
  std::vector<Tensor> variables;  // By input; most have no value.
};

enum class TrialEnd {
  kRuns,
  kNotMade,      // For whatever reason.
  kRefusedLate,  // It was made, and its run gave UNIMPLEMENTED.
  kFails,        // Its run gave another error, which says nothing of types.
};

struct TrialResult {
  TrialEnd end;
  absl::Status status;
};

// Where `attrs` name other types than the call's, the inputs are converted, and
// so are the contents of variables and lists.
TrialResult TryCall(const KernelCall& call, const Attributes& attrs,
                    CpuDevice& device);

}  // namespace troupe

#endif  // TROUPE_TESTS_KERNEL_TYPES_TRIAL_H_
