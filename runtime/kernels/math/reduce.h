#ifndef TROUPE_RUNTIME_KERNELS_MATH_REDUCE_H_
#define TROUPE_RUNTIME_KERNELS_MATH_REDUCE_H_

#include "absl/container/inlined_vector.h"
#include "runtime/device/kernel.h"

namespace troupe {

enum class Reduction { kSum, kProduct, kMax, kMin };

// For each axis, whether it is reduced.
using AxisMask = absl::InlinedVector<bool, 16>;

// Fills `output`, which has the input's type and an element for each position
// on the axes that are kept. Long runs are combined pairwise, so that rounding
// errors grow with the logarithm of their length, and in an order that does not
// depend on the number of threads. On bool, kMax is "any" and kMin is "all".
absl::Status Reduce(const KernelContext& context, Reduction reduction,
                    const Tensor& input, const AxisMask& reduced,
                    Tensor& output);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_MATH_REDUCE_H_
