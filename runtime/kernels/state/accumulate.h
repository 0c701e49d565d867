#ifndef TROUPE_RUNTIME_KERNELS_STATE_ACCUMULATE_H_
#define TROUPE_RUNTIME_KERNELS_STATE_ACCUMULATE_H_

#include "runtime/device/kernel.h"

namespace troupe {

enum class Direction { kAdd, kSubtract };

// Adds `delta` to `total` in place, or subtracts it. They have the same dtype,
// any kind of number; shapes that differ are an error. Integers wrap around.
absl::Status Accumulate(const KernelContext& context, Direction direction,
                        const Tensor& delta, Tensor& total);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_STATE_ACCUMULATE_H_
