// The rearrangements of whole tensors from which the Xla ops are made. Elements
// are of plain types. Each function checks its axes and sizes.
#ifndef TROUPE_RUNTIME_KERNELS_XLA_ARRAYS_H_
#define TROUPE_RUNTIME_KERNELS_XLA_ARRAYS_H_

#include <initializer_list>

#include "runtime/kernels/array/strided_copy.h"

namespace troupe::xla {

// Refuses a node that works on strings, resources or variants.
void ExpectPlainTypes(KernelSetup& setup);

Shape Joined(std::initializer_list<Shape> parts);
// The items at `places`, which are in range.
Shape ItemsAt(const Shape& items, const Shape& places);
// The axes below `rank` that are not among `axes`, which must be distinct and
// below it too.
absl::StatusOr<Shape> OtherAxes(const Shape& axes, int64_t rank);

// An integer input of any type, as int64.
absl::StatusOr<Tensor> ReadIndices(const KernelContext& context, int input);
// The same, of a vector of `count` items.
absl::StatusOr<Shape> ReadItems(const KernelContext& context, int input,
                                int64_t count, absl::string_view what);

// A tensor whose elements all are the one of `value`, which must be a scalar.
absl::StatusOr<Tensor> Filled(const KernelContext& context, const Tensor& value,
                              const Shape& shape);
// An int64 tensor whose elements count from zero.
absl::StatusOr<Tensor> Counting(const KernelContext& context,
                                const Shape& shape);
// A copy of a box, which must lie inside `x`.
absl::StatusOr<Tensor> BoxOf(const KernelContext& context, const Tensor& x,
                             const Shape& extents, const Layout& layout);
// Axis i of the result is axis order[i] of `x`.
absl::StatusOr<Tensor> Transposed(const KernelContext& context, const Tensor& x,
                                  const Shape& order);

// The elements of `x` at `places`, which are flat indices in range.
absl::StatusOr<Tensor> Taken(const KernelContext& context, const Tensor& x,
                             absl::Span<const int64_t> places);
// Writes `values` to those places of `x`.
void Put(const Tensor& values, absl::Span<const int64_t> places, Tensor& x);

// Each has an item for each axis.
struct Padding {
  Shape before;  // A negative number removes elements, as it does `after`.
  Shape after;
  Shape between;
};
absl::StatusOr<Tensor> Padded(const KernelContext& context, const Tensor& x,
                              const Tensor& value, const Padding& padding);

// How a window moves over a tensor. Each has an item for each axis.
struct Sliding {
  // A window of one element, which visits every element.
  explicit Sliding(size_t rank);

  // Sets `before` and `after` from an input of shape [axes.size(), 2].
  absl::Status ReadPadding(const KernelContext& context, int input,
                           const Shape& axes);

  Shape sizes;
  Shape strides;
  Shape dilations;  // Of the window.
  Shape input_dilations;
  Shape before;
  Shape after;
};

// The element of `padded` under tap t of the window at place p is at the sum of
// p * place_strides and t * tap_strides.
struct Slid {
  Tensor padded;
  Shape places;  // How many there are along each axis.
  Shape place_strides;
  Shape tap_strides;
};
absl::StatusOr<Slid> Slide(const KernelContext& context, const Tensor& x,
                           const Tensor& padding_value, const Sliding& sliding);

}  // namespace troupe::xla

#endif  // TROUPE_RUNTIME_KERNELS_XLA_ARRAYS_H_
