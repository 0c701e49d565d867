#include "runtime/kernels/xla/arrays.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe::xla {
namespace {

// Products of two such numbers, and sums of a few of those, fit in int64.
bool IsModest(int64_t number) {
  constexpr int64_t kLimit = int64_t{1} << 31;
  return number > -kLimit && number < kLimit;
}

int64_t CeilingOf(int64_t dividend, int64_t divisor) {
  return dividend <= 0 ? 0 : (dividend + divisor - 1) / divisor;
}

// The common sizes get a copy without a call.
void CopyOne(const char* from, char* to, size_t size) {
  if (size == 4) {
    std::memcpy(to, from, 4);
  } else if (size == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, size);
  }
}

}  // namespace

void ExpectPlainTypes(KernelSetup& setup) {
  for (const DType dtype : setup.input_types) {
    if (!IsPlain(dtype) || ElementSize(dtype) == 0)
      setup.Fail(UnsupportedType(dtype));
  }
}

Shape Joined(std::initializer_list<Shape> parts) {
  Shape joined;
  for (const Shape& part : parts) {
    for (const int64_t item : part) joined.push_back(item);
  }
  return joined;
}

Shape ItemsAt(const Shape& items, const Shape& places) {
  Shape picked;
  for (const int64_t place : places) picked.push_back(items[place]);
  return picked;
}

absl::StatusOr<Shape> OtherAxes(const Shape& axes, int64_t rank) {
  Shape others;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end())
      others.push_back(axis);
  }
  if (std::ssize(others) + std::ssize(axes) == rank) return others;
  return InvalidArgument("the axes ", axes,
                         " must differ, and be those of a tensor of rank ",
                         rank);
}

absl::StatusOr<Tensor> ReadIndices(const KernelContext& context, int input) {
  const Tensor& indices = context.input(input);
  if (!IsInteger(indices.dtype())) return UnsupportedType(indices.dtype());
  return Converted(context, indices, DType::kInt64);
}

absl::StatusOr<Shape> ReadItems(const KernelContext& context, int input,
                                int64_t count, absl::string_view what) {
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(input), {count}, what));
  return ReadInts(context.input(input), what);
}

absl::StatusOr<Tensor> Filled(const KernelContext& context, const Tensor& value,
                              const Shape& shape) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(value, 0, "the initial or padding value"));
  TROUPE_ASSIGN_OR_RETURN(Tensor filled,
                          context.Allocate(value.dtype(), shape));
  TROUPE_RETURN_IF_ERROR(FillWith(context.device(), value, filled));
  return filled;
}

absl::StatusOr<Tensor> Counting(const KernelContext& context,
                                const Shape& shape) {
  TROUPE_ASSIGN_OR_RETURN(Tensor numbers,
                          context.Allocate(DType::kInt64, shape));
  std::iota(numbers.data<int64_t>(), numbers.data<int64_t>() + numbers.size(),
            int64_t{0});
  return numbers;
}

absl::StatusOr<Tensor> BoxOf(const KernelContext& context, const Tensor& x,
                             const Shape& extents, const Layout& layout) {
  TROUPE_ASSIGN_OR_RETURN(Tensor box, context.Allocate(x.dtype(), extents));
  TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), extents, x, layout, box,
                                     DenseLayout(extents)));
  return box;
}

absl::StatusOr<Tensor> Transposed(const KernelContext& context, const Tensor& x,
                                  const Shape& order) {
  TROUPE_ASSIGN_OR_RETURN(const Shape rest, OtherAxes(order, x.rank()));
  if (!rest.empty())
    return InvalidArgument("the axes ", order, " are not all those of shape ",
                           x.shape());
  if (std::is_sorted(order.begin(), order.end())) return x;
  return BoxOf(context, x, ItemsAt(x.shape(), order),
               {ItemsAt(DenseLayout(x.shape()).strides, order)});
}

absl::StatusOr<Tensor> Taken(const KernelContext& context, const Tensor& x,
                             absl::Span<const int64_t> places) {
  TROUPE_ASSIGN_OR_RETURN(Tensor taken,
                          context.Allocate(x.dtype(), {std::ssize(places)}));
  const size_t size = ElementSize(x.dtype());
  for (size_t i = 0; i < places.size(); ++i)
    CopyOne(x.raw() + places[i] * size, taken.raw() + i * size, size);
  return taken;
}

void Put(const Tensor& values, absl::Span<const int64_t> places, Tensor& x) {
  const size_t size = ElementSize(x.dtype());
  for (size_t i = 0; i < places.size(); ++i)
    CopyOne(values.raw() + i * size, x.raw() + places[i] * size, size);
}

absl::StatusOr<Tensor> Padded(const KernelContext& context, const Tensor& x,
                              const Tensor& value, const Padding& padding) {
  Shape shape;
  Shape first;  // The first element of `x` that stays, and how many do.
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = padding.before[axis];
    const int64_t after = padding.after[axis];
    const int64_t between = padding.between[axis];
    const int64_t dim = x.dim(axis);
    const bool is_valid = IsModest(before) && IsModest(after) &&
                          IsModest(between) && between >= 0 &&
                          (between == 0 ? dim >> 62 == 0 : IsModest(dim));
    shape.push_back(is_valid ? before + after + dim +
                                   std::max<int64_t>(dim - 1, 0) * between
                             : -1);
    if (shape.back() < 0) {
      return InvalidArgument("cannot pad shape ", x.shape(), " with ",
                             padding.before, " before, ", padding.after,
                             " after and ", padding.between, " between");
    }
    first.push_back(CeilingOf(-before, between + 1));
    kept.push_back(std::max<int64_t>(
        dim - first.back() - CeilingOf(-after, between + 1), 0));
  }
  if (shape == x.shape() && kept == shape && value.rank() == 0) return x;
  TROUPE_ASSIGN_OR_RETURN(Tensor padded, Filled(context, value, shape));
  if (NumElements(kept) == 0) return padded;
  Layout from = DenseLayout(x.shape());
  Layout to = DenseLayout(shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t step = padding.between[axis] + 1;
    from.offset += first[axis] * from.strides[axis];
    to.offset += (padding.before[axis] + first[axis] * step) * to.strides[axis];
    if (kept[axis] > 1) to.strides[axis] *= step;
  }
  TROUPE_RETURN_IF_ERROR(
      CopyStrided(context.device(), kept, x, from, padded, to));
  return padded;
}

Sliding::Sliding(size_t rank)
    : sizes(rank, 1),
      strides(rank, 1),
      dilations(rank, 1),
      input_dilations(rank, 1),
      before(rank, 0),
      after(rank, 0) {}

absl::Status Sliding::ReadPadding(const KernelContext& context, int input,
                                  const Shape& axes) {
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(input), {std::ssize(axes), 2}, "padding"));
  TROUPE_ASSIGN_OR_RETURN(const Shape pairs,
                          ReadInts(context.input(input), "padding"));
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pairs[2 * i];
    after[axes[i]] = pairs[2 * i + 1];
  }
  return absl::OkStatus();
}

absl::StatusOr<Slid> Slide(const KernelContext& context, const Tensor& x,
                           const Tensor& padding_value,
                           const Sliding& sliding) {
  for (const Shape* items : {&sliding.sizes, &sliding.strides,
                             &sliding.dilations, &sliding.input_dilations}) {
    for (const int64_t item : *items) {
      if (item < 1 || !IsModest(item)) {
        return InvalidArgument(
            "a window's sizes, strides and dilations must be positive and "
            "below 2^31, but some are ",
            *items);
      }
    }
  }
  Padding padding = {sliding.before, sliding.after, sliding.input_dilations};
  for (int64_t& between : padding.between) --between;
  Slid slid;
  TROUPE_ASSIGN_OR_RETURN(slid.padded,
                          Padded(context, x, padding_value, padding));
  const Shape steps = DenseLayout(slid.padded.shape()).strides;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t dilation = sliding.dilations[axis];
    const int64_t stride = sliding.strides[axis];
    const int64_t room =
        slid.padded.dim(axis) - (sliding.sizes[axis] - 1) * dilation - 1;
    slid.places.push_back(room < 0 ? 0 : room / stride + 1);
    // A step that is never taken could overflow.
    slid.place_strides.push_back(room < stride ? 0 : stride * steps[axis]);
    slid.tap_strides.push_back(
        room < 0 || sliding.sizes[axis] == 1 ? 0 : dilation * steps[axis]);
  }
  return slid;
}

}  // namespace troupe::xla
