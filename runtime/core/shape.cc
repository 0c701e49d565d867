#include "runtime/core/shape.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace troupe {

int64_t NumElements(absl::Span<const int64_t> dims) {
  int64_t product = 1;
  bool empty = false;
  for (int64_t dim : dims) {
    if (dim == 0) {
      empty = true;
    } else if (dim < 0 || __builtin_mul_overflow(product, dim, &product)) {
      return -1;
    }
  }
  return empty ? 0 : product;
}

std::string ShapeText(absl::Span<const int64_t> dims) {
  std::string text = "[";
  for (int64_t dim : dims) {
    if (text.size() > 1) text += ',';
    text += dim == PartialShape::kUnknownDim ? "?" : absl::StrCat(dim);
  }
  return text + "]";
}

bool PartialShape::IsFullyKnown() const {
  return has_rank_ && std::all_of(dims_.begin(), dims_.end(),
                                  [](int64_t dim) { return dim >= 0; });
}

bool PartialShape::Accepts(absl::Span<const int64_t> shape) const {
  return !has_rank_ || std::equal(dims_.begin(), dims_.end(), shape.begin(),
                                  shape.end(), [](int64_t known, int64_t dim) {
                                    return known < 0 || known == dim;
                                  });
}

std::optional<PartialShape> PartialShape::Merge(
    const PartialShape& other) const {
  if (!has_rank_) return other;
  if (!other.has_rank_) return *this;
  if (rank() != other.rank()) return std::nullopt;
  Shape merged = dims_;
  for (size_t axis = 0; axis < merged.size(); ++axis) {
    const int64_t dim = other.dims_[axis];
    if (dim < 0) continue;
    if (merged[axis] >= 0 && merged[axis] != dim) return std::nullopt;
    merged[axis] = dim;
  }
  return PartialShape(std::move(merged));
}

std::string PartialShape::ToString() const {
  return has_rank_ ? ShapeText(dims_) : "[...]";
}

}  // namespace troupe
