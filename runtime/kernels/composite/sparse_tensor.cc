#include "runtime/kernels/composite/sparse_tensor.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "runtime/core/variant.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/state/items.h"

namespace troupe {

absl::StatusOr<SparseTensor> SparseTensor::Of(const KernelContext& context,
                                              const Tensor& indices,
                                              const Tensor& values,
                                              const Tensor& shape) {
  SparseTensor sparse = {.values = values};
  TROUPE_ASSIGN_OR_RETURN(sparse.shape,
                          ReadIntVector(shape, "the dense shape"));
  if (sparse.shape.size() > kMaxRank ||
      std::ranges::any_of(sparse.shape, [](int64_t dim) { return dim < 0; }))
    return InvalidArgument("the dense shape cannot be ", sparse.shape);
  TROUPE_RETURN_IF_ERROR(ExpectRank(values, 1, "values"));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(indices, {values.size(), sparse.rank()}, "indices"));
  TROUPE_ASSIGN_OR_RETURN(sparse.indices, AsIndices(context, indices));
  return sparse;
}

absl::StatusOr<SparseTensor> SparseTensor::OfInputs(
    const KernelContext& context, int first, int stride) {
  return Of(context, context.input(first), context.input(first + stride),
            context.input(first + 2 * stride));
}

absl::Status SparseTensor::CheckBounds() const {
  for (int64_t entry = 0; entry < size(); ++entry) {
    const IndexSpan index = IndexAt(indices, entry);
    for (int axis = 0; axis < rank(); ++axis) {
      if (index[axis] >= 0 && index[axis] < shape[axis]) continue;
      return InvalidArgument("indices[", entry, "] = [",
                             absl::StrJoin(index, ","),
                             "] does not index into shape ", shape);
    }
  }
  return absl::OkStatus();
}

absl::Status SparseTensor::CheckBoundsAndOrder() const {
  for (int64_t entry = 1; entry < size(); ++entry) {
    if (CompareIndices(IndexAt(indices, entry - 1), IndexAt(indices, entry)) >=
        0) {
      return InvalidArgument("indices[", entry,
                             "] is repeated or out of order; sort the entries "
                             "with tf.sparse.reorder");
    }
  }
  return CheckBounds();
}

absl::Status SparseTensor::SetOutputs(KernelContext& context, int first,
                                      int stride) const {
  context.SetOutput(first, indices);
  context.SetOutput(first + stride, values);
  return SetIntVectorOutput(context, first + 2 * stride, shape);
}

int CompareIndices(IndexSpan a, IndexSpan b) {
  const int64_t* first = a.data();
  const int64_t* second = b.data();
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (first[axis] != second[axis]) return first[axis] < second[axis] ? -1 : 1;
  }
  return 0;
}

Shape FirstAxes(int count) {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

absl::StatusOr<Tensor> PickRows(const KernelContext& context,
                                const Tensor& from, IndexSpan rows) {
  Shape shape = from.shape();
  shape[0] = std::ssize(rows);
  Tensor picked;
  const DType dtype = from.dtype();
  KernelContext scratch = context.WithOutputs(&picked, &dtype);
  TROUPE_RETURN_IF_ERROR(SetOutputToRows(scratch, 0, shape, from, rows));
  return picked;
}

absl::StatusOr<Tensor> PickColumns(const KernelContext& context,
                                   const Tensor& indices, IndexSpan columns) {
  TROUPE_ASSIGN_OR_RETURN(
      Tensor picked,
      context.Allocate(DType::kInt64, {indices.dim(0), std::ssize(columns)}));
  int64_t* next = picked.data<int64_t>();
  for (int64_t entry = 0; entry < indices.dim(0); ++entry) {
    const int64_t* index = IndexAt(indices, entry).data();
    for (int64_t column : columns) *next++ = column < 0 ? 0 : index[column];
  }
  return picked;
}

absl::StatusOr<Tensor> JoinRows(const KernelContext& context,
                                absl::Span<const Tensor> parts) {
  Shape shape = parts[0].shape();
  shape[0] = 0;
  for (const Tensor& part : parts) shape[0] = SizeSum({shape[0], part.dim(0)});
  TROUPE_ASSIGN_OR_RETURN(Tensor joined,
                          context.Allocate(parts[0].dtype(), shape));
  int64_t at = 0;
  for (const Tensor& part : parts) {
    TROUPE_RETURN_IF_ERROR(CopyRange(part, 0, joined, at, part.size()));
    at += part.size();
  }
  return joined;
}

absl::StatusOr<EntryGroups> EntryGroups::Of(const KernelContext& context,
                                            int64_t entries,
                                            Comparison compare) {
  EntryGroups groups;
  for (Tensor* vector :
       {&groups.order, &groups.splits, &groups.firsts, &groups.group_of}) {
    TROUPE_ASSIGN_OR_RETURN(
        *vector,
        IndexVector(context, vector == &groups.splits ? SizeSum({entries, 1})
                                                      : entries));
  }
  int64_t* order = groups.order.data<int64_t>();
  std::iota(order, order + entries, 0);
  const auto comes_before = [&](int64_t a, int64_t b) {
    const int sign = compare(a, b);
    return sign != 0 ? sign < 0 : a < b;
  };
  if (!std::is_sorted(order, order + entries, comes_before))
    std::sort(order, order + entries, comes_before);
  int64_t count = 0;
  for (int64_t i = 0; i < entries; ++i) {
    if (i == 0 || compare(order[i - 1], order[i]) != 0)
      groups.firsts.data<int64_t>()[count++] = order[i];
    groups.splits.data<int64_t>()[count] = i + 1;
    groups.group_of.data<int64_t>()[order[i]] = count - 1;
  }
  groups.firsts = groups.firsts.Rows(0, count);
  return groups;
}

absl::StatusOr<EntryGroups> EntryGroups::OfRows(const KernelContext& context,
                                                const Tensor& keys) {
  return Of(context, keys.dim(0), [&](int64_t a, int64_t b) {
    return CompareIndices(IndexAt(keys, a), IndexAt(keys, b));
  });
}

IndexSpan EntryGroups::entries(int64_t group) const {
  const int64_t* bounds = splits.data<int64_t>() + group;
  return order.flat<int64_t>().subspan(bounds[0], bounds[1] - bounds[0]);
}

absl::StatusOr<EntryPairs> EntryPairs::Of(const KernelContext& context,
                                          const Tensor& first_indices,
                                          const Tensor& second_indices) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(first_indices, 2, "indices"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(second_indices, 2, "indices"));
  const int64_t rank = first_indices.dim(1);
  if (second_indices.dim(1) != rank) {
    return InvalidArgument("the sparse tensors have ranks ", rank, " and ",
                           second_indices.dim(1));
  }
  const int64_t first_count = first_indices.dim(0);
  const int64_t second_count = second_indices.dim(0);
  const int64_t most = SizeSum({first_count, second_count});
  TROUPE_ASSIGN_OR_RETURN(Tensor first, IndexVector(context, most, kNoRow));
  TROUPE_ASSIGN_OR_RETURN(Tensor second, IndexVector(context, most, kNoRow));
  TROUPE_ASSIGN_OR_RETURN(Tensor indices,
                          context.Allocate(DType::kInt64, {most, rank}));
  int64_t count = 0;
  for (int64_t i = 0, j = 0; i < first_count || j < second_count; ++count) {
    const int sign = i == first_count ? 1
                     : j == second_count
                         ? -1
                         : CompareIndices(IndexAt(first_indices, i),
                                          IndexAt(second_indices, j));
    std::ranges::copy(
        sign <= 0 ? IndexAt(first_indices, i) : IndexAt(second_indices, j),
        indices.data<int64_t>() + count * rank);
    if (sign <= 0) first.data<int64_t>()[count] = i++;
    if (sign >= 0) second.data<int64_t>()[count] = j++;
  }
  return EntryPairs{indices.Rows(0, count), first.Rows(0, count),
                    second.Rows(0, count)};
}

absl::StatusOr<std::vector<SparseTensor>> UnstackSparse(
    const KernelContext& context, const SparseTensor& batch) {
  if (batch.rank() < 2)
    return InvalidArgument("a batch of sparse tensors needs two or more axes");
  TROUPE_RETURN_IF_ERROR(batch.CheckBoundsAndOrder());
  TROUPE_RETURN_IF_ERROR(CheckItemCount(batch.shape[0]));
  const Shape axes = FirstAxes(batch.rank());
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor inner,
      PickColumns(context, batch.indices, IndexSpan(axes).subspan(1)));
  TROUPE_ASSIGN_OR_RETURN(const Tensor values,
                          context.device().allocator().Copy(batch.values));
  std::vector<SparseTensor> parts;
  for (int64_t row = 0, end = 0; row < batch.shape[0]; ++row) {
    const int64_t begin = end;
    while (end < batch.size() && IndexAt(batch.indices, end)[0] == row) ++end;
    parts.push_back({inner.Rows(begin, end), values.Rows(begin, end),
                     Shape(batch.shape.begin() + 1, batch.shape.end())});
  }
  return parts;
}

absl::StatusOr<SparseTensor> StackSparse(const KernelContext& context,
                                         absl::Span<const SparseTensor> parts,
                                         const Shape& batch_shape) {
  if (parts.empty())
    return InvalidArgument("at least one sparse tensor is needed");
  const int outer = static_cast<int>(batch_shape.size());
  SparseTensor stack = {.shape = batch_shape};
  stack.shape.resize(outer + parts[0].rank());
  std::vector<Tensor> values;
  for (const SparseTensor& part : parts) {
    if (part.rank() != parts[0].rank()) {
      return InvalidArgument("cannot stack sparse tensors of shapes ",
                             parts[0].shape, " and ", part.shape);
    }
    for (int axis = 0; axis < part.rank(); ++axis) {
      int64_t& dim = stack.shape[outer + axis];
      dim = std::max(dim, part.shape[axis]);
    }
    values.push_back(part.values);
  }
  TROUPE_ASSIGN_OR_RETURN(stack.values, JoinRows(context, values));
  TROUPE_ASSIGN_OR_RETURN(
      stack.indices,
      context.Allocate(DType::kInt64, {stack.size(), stack.rank()}));
  int64_t* next = stack.indices.data<int64_t>();
  Shape place(outer);
  for (const SparseTensor& part : parts) {
    for (int64_t entry = 0; entry < part.size(); ++entry) {
      next = std::ranges::copy(IndexSpan(place), next).out;
      next = std::ranges::copy(IndexAt(part.indices, entry), next).out;
    }
    for (int axis = outer - 1; axis >= 0 && ++place[axis] == batch_shape[axis];
         --axis)
      place[axis] = 0;
  }
  return stack;
}

void RequireReal(KernelSetup& setup, DType dtype) {
  if (!IsFloating(dtype) && !IsInteger(dtype))
    setup.Fail(UnsupportedType(dtype));
}

void RequireNumber(KernelSetup& setup, DType dtype) {
  if (dtype != DType::kComplex64 && dtype != DType::kComplex128)
    RequireReal(setup, dtype);
}

void RequireElements(KernelSetup& setup, DType dtype) {
  if (CanOwnObjects(dtype) || ElementSize(dtype) == 0)
    setup.Fail(UnsupportedType(dtype));
}

}  // namespace troupe
