#ifndef TROUPE_RUNTIME_CORE_SHARE_H_
#define TROUPE_RUNTIME_CORE_SHARE_H_

#include <algorithm>
#include <cstdint>

#include "runtime/core/status.h"
#include "runtime/core/tensor.h"

namespace troupe {

// One replica's part of a batch: the rows from `first` to before `end`. It is
// never empty.
struct Share {
  // The first replicas take the rows that are left over. Checkpoints rely on
  // this. `rows` must be at least `replicas`.
  static Share Of(int64_t rows, int64_t replica, int64_t replicas) {
    const auto start = [&](int64_t index) {
      return rows / replicas * index + std::min(rows % replicas, index);
    };
    return {start(replica), start(replica + 1), rows};
  }

  // A step holds it as a vector of three int64.
  Tensor ToTensor() const {
    return Tensor::Vector<int64_t>({first, end, rows});
  }
  static absl::StatusOr<Share> FromTensor(const Tensor& tensor) {
    if (tensor.dtype() == DType::kInt64 && tensor.size() == 3) {
      const auto* values = tensor.data<int64_t>();
      if (0 <= values[0] && values[0] < values[1] && values[1] <= values[2])
        return Share{values[0], values[1], values[2]};
    }
    return InvalidArgument("the tensor is no replica's share of a batch");
  }

  int64_t first = 0;
  int64_t end = 0;
  int64_t rows = 0;  // Of the whole batch.
};

// Where the part with this index starts, of `parts` that are as equal as can
// be.
inline int64_t ChunkStart(int64_t size, int index, int parts) {
  return size / parts * index + size % parts * index / parts;
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_SHARE_H_
