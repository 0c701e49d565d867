#include "runtime/kernels/state/items.h"

#include <algorithm>

#include "runtime/core/variant.h"
#include "runtime/device/string_memory.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/state/handle.h"

namespace troupe {
namespace {

absl::Status ExpectKnown(const PartialShape& shape) {
  if (shape.IsFullyKnown()) return absl::OkStatus();
  return InvalidArgument(
      "the shape of an item that was never written is needed, but is known "
      "only as ",
      shape, "; give a full element_shape");
}

absl::StatusOr<Tensor*> AllocateJoined(KernelContext& context, int64_t rows,
                                       const PartialShape& row_shape) {
  TROUPE_RETURN_IF_ERROR(ExpectKnown(row_shape));
  Shape shape = row_shape.dims();
  shape.insert(shape.begin(), rows);
  return context.AllocateOutput(0, shape);
}

// Fills rows [begin, begin + count) of `joined`.
absl::Status PlaceItem(const Tensor& item, int64_t begin, int64_t count,
                       Tensor& joined) {
  Tensor place = joined.Rows(begin, begin + count);
  if (item.has_value()) return CopyRange(item, 0, place, 0, place.size());
  SetZero(place);
  return absl::OkStatus();
}

// Replaces views by copies where a view would not do.
absl::StatusOr<std::vector<Tensor>> Separated(const KernelContext& context,
                                              std::vector<Tensor> views) {
  if (views.empty() || !CanOwnObjects(views[0].dtype())) return views;
  for (Tensor& view : views) {
    TROUPE_ASSIGN_OR_RETURN(view, context.device().allocator().Copy(view));
  }
  return views;
}

}  // namespace

absl::Status CheckItemCount(int64_t count) {
  if (count < 0)
    return InvalidArgument("the number of items cannot be ", count);
  if (count > kMaxItems)
    return ResourceExhausted(count, " items are more than the limit of ",
                             kMaxItems);
  return absl::OkStatus();
}

absl::Status CheckItemIndex(int64_t index, size_t count) {
  if (index >= 0 && index < static_cast<int64_t>(count))
    return absl::OkStatus();
  return InvalidArgument("index ", index, " is outside [0, ", count, ")");
}

absl::Status CheckItemType(DType held, DType used) {
  if (held == used) return absl::OkStatus();
  return InvalidArgument("the items are of type ", held, ", not ", used);
}

absl::Status CheckItemShape(const PartialShape& expected, const Shape& shape) {
  if (expected.Accepts(shape)) return absl::OkStatus();
  return InvalidArgument("an item of shape ", shape,
                         " does not fit the element shape ", expected);
}

absl::Status NoteDepth(const Tensor& item, Variant& holder) {
  holder.may_hold_handles |= item.dtype() == DType::kResource;
  if (item.dtype() != DType::kVariant) return absl::OkStatus();
  for (const VariantPtr& inner : item.flat<VariantPtr>()) {
    if (inner == nullptr) continue;
    holder.depth = std::max(holder.depth, inner->depth + 1);
    holder.may_hold_handles |= inner->may_hold_handles;
  }
  if (holder.depth <= kMaxNesting) return absl::OkStatus();
  return InvalidArgument("lists and optionals are nested more than ",
                         kMaxNesting, " deep");
}

absl::Status Refine(PartialShape& shape, const PartialShape& other) {
  std::optional<PartialShape> merged = shape.Merge(other);
  if (!merged)
    return InvalidArgument("the element shapes ", shape, " and ", other,
                           " contradict each other");
  shape = *std::move(merged);
  return absl::OkStatus();
}

PartialShape WithoutFirstAxis(const PartialShape& shape) {
  if (shape.rank() < 1) return {};
  return PartialShape(Shape(shape.dims().begin() + 1, shape.dims().end()));
}

absl::StatusOr<Tensor> ZeroItem(const KernelContext& context, DType dtype,
                                const PartialShape& shape) {
  TROUPE_RETURN_IF_ERROR(ExpectKnown(shape));
  TROUPE_ASSIGN_OR_RETURN(Tensor zeros, context.Allocate(dtype, shape.dims()));
  SetZero(zeros);
  return zeros;
}

absl::StatusOr<std::vector<Tensor>> UnstackInput(KernelContext& context,
                                                 int index) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor tensor, TakeToKeep(context, index));
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(tensor, 1, "the tensor"));
  TROUPE_RETURN_IF_ERROR(CheckItemCount(tensor.dim(0)));
  const auto item_shape = absl::MakeConstSpan(tensor.shape()).subspan(1);
  std::vector<Tensor> items(tensor.dim(0));
  for (int64_t row = 0; row < tensor.dim(0); ++row) {
    items[row] =
        tensor.Rows(row, row + 1).Reinterpreted(tensor.dtype(), item_shape);
  }
  return Separated(context, std::move(items));
}

absl::StatusOr<std::vector<Tensor>> SplitInput(KernelContext& context,
                                               int index,
                                               const Tensor& lengths) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(lengths, 1, "lengths"));
  TROUPE_RETURN_IF_ERROR(CheckItemCount(lengths.size()));
  TROUPE_ASSIGN_OR_RETURN(const Tensor tensor, TakeToKeep(context, index));
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(tensor, 1, "the tensor"));
  std::vector<Tensor> items;
  int64_t begin = 0;
  for (const int64_t length : lengths.flat<int64_t>()) {
    if (length < 0 || length > tensor.dim(0) - begin) break;
    items.push_back(tensor.Rows(begin, begin + length));
    begin += length;
  }
  if (std::ssize(items) != lengths.size() || begin != tensor.dim(0)) {
    return InvalidArgument(
        "lengths must be zero or more and add up to the tensor's ",
        tensor.dim(0), " rows");
  }
  return Separated(context, std::move(items));
}

absl::Status StackItems(KernelContext& context, absl::Span<const Tensor> items,
                        PartialShape item_shape) {
  for (const Tensor& item : items) {
    if (!item.has_value()) continue;
    TROUPE_RETURN_IF_ERROR(CheckItemShape(item_shape, item.shape()));
    if (!item_shape.IsFullyKnown()) item_shape = PartialShape(item.shape());
  }
  TROUPE_ASSIGN_OR_RETURN(
      Tensor * stacked, AllocateJoined(context, std::ssize(items), item_shape));
  for (int64_t i = 0; i < std::ssize(items); ++i)
    TROUPE_RETURN_IF_ERROR(PlaceItem(items[i], i, 1, *stacked));
  return absl::OkStatus();
}

absl::Status ConcatItems(KernelContext& context, absl::Span<const Tensor> items,
                         PartialShape row_shape,
                         absl::Span<const int64_t> unset_lengths) {
  TROUPE_ASSIGN_OR_RETURN(Tensor * lengths_output,
                          context.AllocateOutput(1, {std::ssize(items)}));
  int64_t* lengths = lengths_output->data<int64_t>();
  int64_t rows = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i].has_value()) {
      TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(items[i], 1, "each item"));
      TROUPE_RETURN_IF_ERROR(
          Refine(row_shape, WithoutFirstAxis(PartialShape(items[i].shape()))));
      lengths[i] = items[i].dim(0);
    } else {
      lengths[i] = i < unset_lengths.size() ? unset_lengths[i] : -1;
    }
    if (lengths[i] < 0 || __builtin_add_overflow(rows, lengths[i], &rows)) {
      return InvalidArgument("item ", i, " has no usable length");
    }
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor * joined,
                          AllocateJoined(context, rows, row_shape));
  for (int64_t i = 0, begin = 0; i < std::ssize(items); begin += lengths[i++]) {
    TROUPE_RETURN_IF_ERROR(PlaceItem(items[i], begin, lengths[i], *joined));
  }
  return absl::OkStatus();
}

}  // namespace troupe
