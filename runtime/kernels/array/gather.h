// Reading and writing parts of a tensor that an index tensor picks. Indices are
// int16, int32 or int64; one out of range is INVALID_ARGUMENT.
#ifndef TROUPE_RUNTIME_KERNELS_ARRAY_GATHER_H_
#define TROUPE_RUNTIME_KERNELS_ARRAY_GATHER_H_

#include <cstdint>

#include "runtime/device/kernel.h"
#include "runtime/kernels/array/rows.h"

namespace troupe {

// Reads the `bad_indices_policy` attribute, which the op need not have.
BadIndices ReadBadIndicesPolicy(KernelSetup& setup);

// Sets output 0 as GatherV2 does. `axis` and `batch_dims` may be negative.
absl::Status Gather(KernelContext& context, const Tensor& params,
                    const Tensor& indices, int64_t axis, int64_t batch_dims);

// Sets output 0 as GatherNd does.
absl::Status GatherNd(KernelContext& context, const Tensor& params,
                      const Tensor& indices,
                      BadIndices bad_indices = BadIndices::kFail);

// Combines `updates` into the slices of `target` that the last axis of
// `indices` picks, in order. `target` must be writable and of the type of
// `updates`. After an error it is unchanged.
absl::Status ScatterNd(KernelContext& context, ScatterMode mode,
                       const Tensor& indices, const Tensor& updates,
                       Tensor& target,
                       BadIndices bad_indices = BadIndices::kFail);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_ARRAY_GATHER_H_
