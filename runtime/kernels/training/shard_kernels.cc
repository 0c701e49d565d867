// The ops that reach the rows of a variable that is divided among devices.
#include <algorithm>

#include "runtime/core/share.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/training/training_kernels.h"

namespace troupe {
namespace {

// The indices that fall in a shard, counted from its first row, and where each
// stood among all. Given a number of segments, it leaves out negative indices,
// as a sum by segments does.
absl::Status OwnIndices(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor indices,
                          AsIndices(context, context.input(0)));
  TROUPE_ASSIGN_OR_RETURN(const Share share,
                          Share::FromTensor(context.input(1)));
  const bool are_segments = context.num_inputs() > 2;
  if (are_segments) {
    TROUPE_ASSIGN_OR_RETURN(const int64_t segments,
                            ReadInt(context.input(2), "num_segments"));
    if (segments != share.rows)
      return InvalidArgument("there are ", segments,
                             " segments, but the graph declares ", share.rows);
  }
  const absl::Span<const int64_t> all = indices.flat<int64_t>();
  int64_t count = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i] >= share.rows || (all[i] < 0 && !are_segments))
      return InvalidArgument("indices[", i, "] = ", all[i], " is not in [0, ",
                             share.rows, ")");
    count += all[i] >= share.first && all[i] < share.end;
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor own, IndexVector(context, count));
  TROUPE_ASSIGN_OR_RETURN(Tensor * places, context.AllocateOutput(1, {count}));
  for (int64_t i = 0, next = 0; next < count; ++i) {
    if (all[i] < share.first || all[i] >= share.end) continue;
    own.data<int64_t>()[next] = all[i] - share.first;
    places->data<int64_t>()[next++] = i;
  }
  return SetConvertedOutput(context, 0, own);
}

// The values hold a row for each index, or are one scalar for all.
absl::Status PickRows(KernelContext& context) {
  const Tensor& values = context.input(0);
  const Tensor& indices = context.input(1);
  const auto places = context.input(2).flat<int64_t>();
  if (values.rank() == 0) {
    context.ForwardInput(0, 0);
    return absl::OkStatus();
  }
  if (values.rank() < indices.rank() ||
      !std::equal(indices.shape().begin(), indices.shape().end(),
                  values.shape().begin()))
    return InvalidArgument("the shape of the values, ", values.shape(),
                           ", must start with that of the indices, ",
                           indices.shape());
  TROUPE_RETURN_IF_ERROR(CheckIndices(places, indices.size(), "places"));
  Shape shape = {std::ssize(places)};
  AppendDims(values.shape(), indices.rank(), values.rank(), shape);
  return SetOutputToRows(context, 0, shape, values, places);
}

// Puts the rows that the shards have looked up in the order of their indices.
absl::Status PlaceRows(KernelContext& context) {
  const Tensor& rows = context.input(0);
  const Tensor& indices = context.input(1);
  const auto places = context.input(2).flat<int64_t>();
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(rows, 1, "the rows"));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(2), {rows.dim(0)}, "places"));
  TROUPE_RETURN_IF_ERROR(CheckIndices(places, indices.size(), "places"));
  TROUPE_ASSIGN_OR_RETURN(Tensor sources,
                          IndexVector(context, indices.size(), kNoRow));
  for (int64_t row = 0; row < rows.dim(0); ++row)
    sources.data<int64_t>()[places[row]] = row;
  Shape shape = indices.shape();
  AppendDims(rows.shape(), 1, rows.rank(), shape);
  return SetOutputToRows(context, 0, shape, rows, sources.flat<int64_t>());
}

}  // namespace

void AddShardKernels(KernelRegistry& kernels) {
  kernels.Add("_OwnIndices", OwnIndices);
  kernels.Add("_PickRows", PickRows);
  kernels.Add("_PlaceRows", PlaceRows);
}

}  // namespace troupe
