#ifndef TROUPE_RUNTIME_CORE_SHAPE_H_
#define TROUPE_RUNTIME_CORE_SHAPE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace troupe {

// Dimensions, outermost first. Nothing is checked until a tensor is made.
using Shape = absl::InlinedVector<int64_t, 5>;

inline constexpr int kMaxRank = 254;

// The product of `dims`, or -1 if one is negative or the product of those that
// are not zero overflows. So any part of a tensor's shape multiplies safely.
int64_t NumElements(absl::Span<const int64_t> dims);

// "[2,3]", with "?" for a dimension of -1.
std::string ShapeText(absl::Span<const int64_t> dims);

// What is known of a shape before a run: perhaps its rank, and perhaps some of
// its dimensions.
class PartialShape {
 public:
  static constexpr int64_t kUnknownDim = -1;

  PartialShape() = default;  // Of unknown rank.
  explicit PartialShape(Shape dims) : has_rank_(true), dims_(std::move(dims)) {}

  bool has_rank() const { return has_rank_; }
  int rank() const { return has_rank_ ? static_cast<int>(dims_.size()) : -1; }
  const Shape& dims() const { return dims_; }

  bool IsFullyKnown() const;
  bool Accepts(absl::Span<const int64_t> shape) const;

  // All that either knows, or nothing if they contradict each other.
  std::optional<PartialShape> Merge(const PartialShape& other) const;

  std::string ToString() const;
  bool operator==(const PartialShape&) const = default;

 private:
  bool has_rank_ = false;
  Shape dims_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_SHAPE_H_
