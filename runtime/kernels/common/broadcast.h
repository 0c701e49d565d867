// NumPy's broadcasting: shapes are aligned at their last axes, and an axis of
// size one, or a missing one, is repeated.
#ifndef TROUPE_RUNTIME_KERNELS_COMMON_BROADCAST_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_BROADCAST_H_

#include <cstddef>
#include <cstdint>

#include "runtime/core/status.h"
#include "runtime/core/tensor.h"

namespace troupe {

// The shape to which both stretch, or INVALID_ARGUMENT.
absl::StatusOr<Shape> BroadcastShapes(absl::Span<const int64_t> a,
                                      absl::Span<const int64_t> b);

// Reads an array as if it had been stretched to a larger shape, so that the
// code which uses the elements needs only a loop over consecutive ones. Read
// keeps a block, so each thread needs a reader of its own.
class BroadcastReader {
 public:
  static constexpr int64_t kMaxBlock = 1024;

  // `shape` has as many elements as `tensor`, and stretches to `result`, which
  // is not empty. The tensor must outlive the reader.
  BroadcastReader(const Tensor& tensor, absl::Span<const int64_t> shape,
                  absl::Span<const int64_t> result);

  // The stretched array repeats itself after this many elements. Blocks that
  // start a multiple of it apart are read without copying again.
  int64_t period() const { return period_; }

  // Elements [begin, begin + count) of the stretched array, valid until the
  // next call. For plain types, and at most kMaxBlock elements.
  const void* Read(int64_t begin, int64_t count);

  // Assigns the same elements to `target`. For any count, and any type but
  // resources.
  void Copy(int64_t begin, int64_t count, void* target) const;

 private:
  static constexpr size_t kLargestElement = 16;

  // Neighbouring axes that all repeat, or all advance.
  struct Axis {
    int64_t size;
    int64_t stride;  // Zero if it repeats.
  };

  int64_t SourceIndex(int64_t index) const;
  template <typename T>
  void CopyAs(int64_t begin, int64_t count, T* target) const;

  const Tensor& tensor_;
  const size_t element_size_;
  absl::InlinedVector<Axis, 4> axes_;  // Innermost first; never empty.
  int64_t period_ = 1;
  int64_t block_begin_ = 0;
  int64_t block_count_ = 0;
  alignas(64) char block_[kMaxBlock * kLargestElement];
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_BROADCAST_H_
