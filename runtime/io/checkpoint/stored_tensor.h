// Reading ranges of a tensor from the entries of a checkpoint.
#ifndef TROUPE_RUNTIME_IO_CHECKPOINT_STORED_TENSOR_H_
#define TROUPE_RUNTIME_IO_CHECKPOINT_STORED_TENSOR_H_

#include <cstdint>
#include <vector>

#include "runtime/io/checkpoint/tensor_slice.h"
#include "runtime/io/tensor_source.h"

namespace troupe {

// One entry's bytes, and where in their tensor its elements belong.
struct StoredPart {
  TensorSlice slice;
  FileRange bytes;
};

// Whether `bytes` are `count` strings as a checkpoint keeps them, and have this
// masked checksum.
absl::StatusOr<bool> AreIntactStrings(const FileRange& bytes, int64_t count,
                                      uint32_t checksum);

// The slice `wanted` of a tensor. `parts` must be intact, and must give each of
// its elements exactly once.
TensorSource JoinStoredParts(DType dtype, const TensorSlice& wanted,
                             const std::vector<StoredPart>& parts);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_CHECKPOINT_STORED_TENSOR_H_
