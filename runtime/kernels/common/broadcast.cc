#include "runtime/kernels/common/broadcast.h"

#include <algorithm>

#include "runtime/kernels/common/dispatch.h"

namespace troupe {

absl::StatusOr<Shape> BroadcastShapes(absl::Span<const int64_t> a,
                                      absl::Span<const int64_t> b) {
  const absl::Span<const int64_t> longer = a.size() >= b.size() ? a : b;
  const absl::Span<const int64_t> shorter = a.size() >= b.size() ? b : a;
  Shape result(longer.begin(), longer.end());
  int64_t* dim = result.data() + (longer.size() - shorter.size());
  for (const int64_t other : shorter) {
    if (*dim == 1) {
      *dim = other;
    } else if (other != 1 && other != *dim) {
      return InvalidArgument("incompatible shapes: ", a, " and ", b,
                             " cannot be broadcast together");
    }
    ++dim;
  }
  return result;
}

BroadcastReader::BroadcastReader(const Tensor& tensor,
                                 absl::Span<const int64_t> shape,
                                 absl::Span<const int64_t> result)
    : tensor_(tensor), element_size_(ElementSize(tensor.dtype())) {
  int64_t stride = 1;
  int64_t covered = 1;
  for (size_t from_end = 1; from_end <= result.size(); ++from_end) {
    const int64_t size = result[result.size() - from_end];
    if (size == 1) continue;
    const bool repeats =
        from_end > shape.size() || shape[shape.size() - from_end] == 1;
    if (!axes_.empty() && (axes_.back().stride == 0) == repeats) {
      axes_.back().size *= size;
    } else {
      axes_.push_back({size, repeats ? 0 : stride});
    }
    covered *= size;
    if (!repeats) {
      stride *= size;
      period_ = covered;
    }
  }
  if (axes_.empty()) axes_.push_back({1, 1});
}

int64_t BroadcastReader::SourceIndex(int64_t index) const {
  int64_t source = 0;
  for (const Axis& axis : axes_) {
    if (index < axis.size) return source + index * axis.stride;
    source += index % axis.size * axis.stride;
    index /= axis.size;
  }
  return source;
}

const void* BroadcastReader::Read(int64_t begin, int64_t count) {
  if (begin >= period_) begin %= period_;
  if (begin == block_begin_ && count <= block_count_) return block_;
  const Axis row = axes_[0];
  if (row.stride != 0 &&
      (begin < row.size ? begin : begin % row.size) + count <= row.size) {
    return tensor_.raw() + SourceIndex(begin) * element_size_;
  }
  Copy(begin, count, block_);
  block_begin_ = begin;
  block_count_ = count;
  return block_;
}

template <typename T>
void BroadcastReader::CopyAs(int64_t begin, int64_t count, T* target) const {
  const Axis row = axes_[0];
  const Axis plane = axes_.size() > 1 ? axes_[1] : Axis{1, 0};
  // Divisions are paid for once a plane, not once a row.
  while (count > 0) {
    int64_t column = begin % row.size;
    int64_t source = SourceIndex(begin - column);
    for (int64_t rows = plane.size - begin / row.size % plane.size;
         rows > 0 && count > 0; --rows) {
      const int64_t length = std::min(count, row.size - column);
      const T* from = tensor_.data<T>() + source;
      target = row.stride == 0 ? std::fill_n(target, length, *from)
                               : std::copy_n(from + column, length, target);
      source += plane.stride;
      column = 0;
      begin += length;
      count -= length;
    }
  }
}

void BroadcastReader::Copy(int64_t begin, int64_t count, void* target) const {
  DispatchBySize(tensor_.dtype(), [&]<typename T>() {
    CopyAs(begin, count, static_cast<T*>(target));
    return absl::OkStatus();
  }).IgnoreError();  // Only resources are refused.
}

}  // namespace troupe
