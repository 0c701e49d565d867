#include "runtime/io/checkpoint/tensor_slice.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "runtime/core/status.h"

namespace troupe {

TensorSlice TensorSlice::Whole(const Shape& full_shape) {
  return {full_shape, Shape(full_shape.size(), 0),
          Shape(full_shape.size(), kWholeAxis)};
}

absl::StatusOr<TensorSlice> TensorSlice::Parse(absl::string_view text) {
  const std::vector<absl::string_view> words = absl::StrSplit(text, ' ');
  TensorSlice slice;
  bool is_valid = true;
  for (size_t i = 0; i + 1 < words.size(); ++i)
    is_valid &= absl::SimpleAtoi(words[i], &slice.full_shape.emplace_back());
  for (absl::string_view extent :
       absl::StrSplit(words.back(), ':', absl::SkipEmpty())) {
    int64_t& start = slice.starts.emplace_back(0);
    int64_t& length = slice.lengths.emplace_back(kWholeAxis);
    if (extent == "-") continue;
    const std::pair<absl::string_view, absl::string_view> numbers =
        absl::StrSplit(extent, absl::MaxSplits(',', 1));
    is_valid &= absl::SimpleAtoi(numbers.first, &start) &&
                absl::SimpleAtoi(numbers.second, &length) && length >= 0;
  }
  if (is_valid && slice.IsWithinBounds()) return slice;
  return InvalidArgument(
      "'", text,
      "' is not a shape and a slice within it, such as '10 4 2,3:-'");
}

bool TensorSlice::IsWithinBounds() const {
  if (NumElements(full_shape) < 0 || full_shape.size() > kMaxRank ||
      starts.size() != full_shape.size() ||
      lengths.size() != full_shape.size()) {
    return false;
  }
  const Shape sizes = shape();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (starts[axis] < 0 || sizes[axis] < 0 ||
        sizes[axis] > full_shape[axis] - starts[axis])
      return false;
  }
  return true;
}

Shape TensorSlice::shape() const {
  Shape sizes = lengths;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == kWholeAxis) sizes[axis] = full_shape[axis];
  }
  return sizes;
}

TensorSlice TensorSlice::Intersect(const TensorSlice& other) const {
  const Shape own_sizes = shape();
  const Shape other_sizes = other.shape();
  TensorSlice shared = *this;
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    const int64_t end = std::min(starts[axis] + own_sizes[axis],
                                 other.starts[axis] + other_sizes[axis]);
    shared.starts[axis] = std::max(starts[axis], other.starts[axis]);
    shared.lengths[axis] = std::max<int64_t>(0, end - shared.starts[axis]);
  }
  return shared;
}

}  // namespace troupe
