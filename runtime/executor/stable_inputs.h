// Kernels that make use of inputs which seldom change.
//
// They hold on to such an input. Nobody may then overwrite it, so a variable
// that is written gets new memory, and an input at the same address has the
// same value. That costs the writer a copy, so they give up on an input that
// keeps changing.
#ifndef TROUPE_RUNTIME_EXECUTOR_STABLE_INPUTS_H_
#define TROUPE_RUNTIME_EXECUTOR_STABLE_INPUTS_H_

#include <memory>

#include "runtime/device/kernel.h"

namespace troupe {

// Runs the pure `kernel` only when an input has changed.
std::unique_ptr<Kernel> Memoized(std::unique_ptr<Kernel> kernel);

// A kernel that is told that input `index` is constant, and made anew when it
// is not.
absl::StatusOr<std::unique_ptr<Kernel>> AssumingConstantInput(
    const KernelSetup& setup, int index);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_STABLE_INPUTS_H_
