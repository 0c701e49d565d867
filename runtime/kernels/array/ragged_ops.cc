// Ops on ragged tensors. One is its flat values and, for each ragged axis from
// the outermost, row splits: row i holds items [splits[i], splits[i + 1]) of
// the level below.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"

namespace troupe {
namespace {

// How many numbers a range holds, or -1 if they are too many to count.
template <typename T>
int64_t RangeSize(T start, T limit, T delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  if constexpr (std::is_integral_v<T>) {
    const __int128_t span = __int128_t{limit} - start;
    const __int128_t size = (span - (delta > 0 ? 1 : -1)) / delta + 1;
    return size > INT64_MAX ? -1 : static_cast<int64_t>(size);
  } else {
    const T size = std::ceil(std::abs((limit - start) / delta));
    return size < 0x1p62 ? static_cast<int64_t>(size) : -1;
  }
}

template <typename T>
absl::Status FillRanges(KernelContext& context, int64_t rows) {
  const auto read = [&](int input, int64_t row) {
    const Tensor& bounds = context.input(input);
    return bounds.data<T>()[bounds.rank() == 0 ? 0 : row];
  };
  TROUPE_ASSIGN_OR_RETURN(Tensor scratch, IndexVector(context, rows + 1));
  int64_t* splits = scratch.data<int64_t>();
  for (int64_t row = 0; row < rows; ++row) {
    if (read(2, row) == 0) return InvalidArgument("deltas must not be zero");
    splits[row + 1] = SizeSum(
        {splits[row], RangeSize(read(0, row), read(1, row), read(2, row))});
  }
  if (splits[rows] < 0) return InvalidArgument("the ranges are too long");
  TROUPE_RETURN_IF_ERROR(
      SetIntVectorOutput(context, 0, scratch.flat<int64_t>()));
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(1, {splits[rows]}));
  T* values = output->data<T>();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = splits[row]; i < splits[row + 1]; ++i) {
      values[i] =
          i == splits[row] ? read(0, row) : values[i - 1] + read(2, row);
    }
  }
  return absl::OkStatus();
}

absl::Status RaggedRange(KernelContext& context) {
  int64_t rows = -1;
  for (int i = 0; i < 3; ++i) {
    if (context.input(i).rank() == 0) continue;
    if (rows < 0) rows = context.input(i).size();
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(context.input(i), {rows}, "starts, limits and deltas"));
  }
  return Dispatch(NumberTypes(), context.output_type(1), [&]<typename T>() {
    return FillRanges<T>(context, rows < 0 ? 1 : rows);
  });
}

// The splits in the first `levels` inputs, which the values follow.
absl::StatusOr<std::vector<Tensor>> ReadNestedSplits(
    const KernelContext& context, int levels) {
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(context.input(levels), 1, "values"));
  std::vector<Tensor> nested(levels);
  int64_t items = context.input(levels).dim(0);
  for (int level = levels - 1; level >= 0; --level) {
    TROUPE_ASSIGN_OR_RETURN(
        nested[level], ReadRowSplits(context, context.input(level), items));
    items = nested[level].size() - 1;
  }
  return nested;
}

int64_t WidestRow(const Tensor& splits) {
  int64_t widest = 0;
  for (int64_t i = 1; i < splits.size(); ++i) {
    widest = std::max(
        widest, splits.data<int64_t>()[i] - splits.data<int64_t>()[i - 1]);
  }
  return widest;
}

absl::Status RaggedTensorToSparse(KernelContext& context) {
  const int levels = context.num_inputs() - 1;
  const Tensor& values = context.input(levels);
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> nested,
                          ReadNestedSplits(context, levels));
  Shape shape = {nested[0].size() - 1};
  for (int level = 0; level < levels; ++level) {
    const int64_t items =
        level + 1 < levels ? nested[level + 1].size() - 1 : values.dim(0);
    if (nested[level].flat<int64_t>().back() != items) {
      return InvalidArgument("row splits ", level, " must end at ", items);
    }
    shape.push_back(WidestRow(nested[level]));
  }
  AppendDims(values.shape(), 1, values.rank(), shape);
  const int64_t rank = std::ssize(shape);
  TROUPE_ASSIGN_OR_RETURN(Tensor * indices,
                          context.AllocateOutput(0, {values.size(), rank}));
  Shape rows(levels, 0);  // Those that hold the current value.
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t* index = indices->data<int64_t>() + i * rank;
    int64_t item = i;
    for (int64_t axis = rank - 1; axis > levels; --axis) {
      index[axis] = item % shape[axis];
      item /= shape[axis];
    }
    for (int level = levels - 1; level >= 0; --level) {
      const int64_t* splits = nested[level].data<int64_t>();
      while (splits[rows[level] + 1] <= item) ++rows[level];
      index[level + 1] = item - splits[rows[level]];
      item = rows[level];
    }
    index[0] = item;
  }
  TROUPE_ASSIGN_OR_RETURN(context.output(1), values.Reshaped({values.size()}));
  return SetIntVectorOutput(context, 2, shape);
}

// Sets an output to the splits of the chosen `rows`, and returns their items.
absl::StatusOr<Tensor> GatherLevel(KernelContext& context, int index,
                                   const Tensor& splits,
                                   absl::Span<const int64_t> rows) {
  const int64_t* bounds = splits.data<int64_t>();
  TROUPE_ASSIGN_OR_RETURN(Tensor scratch,
                          IndexVector(context, std::ssize(rows) + 1));
  const absl::Span<int64_t> ends = scratch.flat<int64_t>();
  for (size_t i = 0; i < rows.size(); ++i) {
    ends[i + 1] = SizeSum({ends[i], bounds[rows[i] + 1] - bounds[rows[i]]});
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor items, IndexVector(context, ends.back()));
  int64_t* next = items.data<int64_t>();
  for (int64_t row : rows) {
    for (int64_t item = bounds[row]; item < bounds[row + 1]; ++item)
      *next++ = item;
  }
  TROUPE_RETURN_IF_ERROR(SetIntVectorOutput(context, index, ends));
  return items;
}

absl::Status RaggedGather(KernelContext& context) {
  const int levels = context.num_inputs() - 2;
  const Tensor& values = context.input(levels);
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> nested,
                          ReadNestedSplits(context, levels));
  TROUPE_ASSIGN_OR_RETURN(Tensor rows,
                          AsIndices(context, context.input(levels + 1)));
  TROUPE_RETURN_IF_ERROR(
      ExpectRank(rows, context.num_outputs() - levels, "indices"));
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(rows, 1, "indices"));
  TROUPE_RETURN_IF_ERROR(
      CheckIndices(rows.flat<int64_t>(), nested[0].size() - 1, "indices"));
  int index = 0;
  for (int axis = 1; axis < rows.rank();
       ++axis) {  // These have rows of one size.
    TROUPE_ASSIGN_OR_RETURN(
        Tensor splits,
        IndexVector(context, SizeSum({DimProduct(rows.shape(), 0, axis), 1})));
    for (int64_t i = 0; i < splits.size(); ++i)
      splits.data<int64_t>()[i] = i * rows.dim(axis);
    TROUPE_RETURN_IF_ERROR(
        SetIntVectorOutput(context, index++, splits.flat<int64_t>()));
  }
  for (const Tensor& splits : nested) {
    TROUPE_ASSIGN_OR_RETURN(
        rows, GatherLevel(context, index++, splits, rows.flat<int64_t>()));
  }
  Shape shape = values.shape();
  shape[0] = rows.size();
  return SetOutputToRows(context, index, shape, values, rows.flat<int64_t>());
}

// Splits for `rows` rows, from the row number of each item.
absl::StatusOr<Tensor> SplitsOfRowIds(const KernelContext& context,
                                      const Tensor& given, int64_t rows) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor wide, AsIndices(context, given));
  const absl::Span<const int64_t> ids = wide.flat<int64_t>();
  TROUPE_RETURN_IF_ERROR(CheckIndices(ids, rows, "value_rowids"));
  if (!std::is_sorted(ids.begin(), ids.end()))
    return InvalidArgument("value_rowids must be sorted");
  TROUPE_ASSIGN_OR_RETURN(Tensor splits,
                          IndexVector(context, SizeSum({rows, 1})));
  int64_t* ends = splits.data<int64_t>() + 1;
  for (int64_t id : ids) ++ends[id];
  for (int64_t row = 1; row < rows; ++row) ends[row] += ends[row - 1];
  return splits;
}

class RaggedToDenseKernel : public Kernel {
 public:
  explicit RaggedToDenseKernel(KernelSetup& setup)
      : kinds_(setup.attrs.Strings("row_partition_types")) {
    if (kinds_.size() + kFirstPartition != setup.input_types.size()) {
      setup.Fail(
          InvalidArgument("each row partition needs one row_partition_type"));
    }
    for (size_t i = 0; i < kinds_.size(); ++i) {
      const char* other = i == 0 ? "FIRST_DIM_SIZE" : "VALUE_ROWIDS";
      if (kinds_[i] != "ROW_SPLITS" &&
          (kinds_[i] != other || kinds_.size() == 1)) {
        setup.Fail(
            InvalidArgument("row partition ", i, " cannot be ", kinds_[i]));
      }
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& values = context.input(1);
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(values, 1, "values"));
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> nested,
                            ReadPartitions(context));
    TROUPE_ASSIGN_OR_RETURN(const Shape shape, OutputShape(context, nested));
    const Tensor& fallback = context.input(2);
    const absl::Span<const int64_t> item_shape =
        absl::MakeConstSpan(values.shape()).subspan(1);
    TROUPE_RETURN_IF_ERROR(
        BroadcastLayout(fallback.shape(), item_shape).status());
    TROUPE_ASSIGN_OR_RETURN(const Layout repeated,
                            BroadcastLayout(fallback.shape(), shape));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    if (output->size() == 0) return absl::OkStatus();
    TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), shape, fallback,
                                       repeated, *output, DenseLayout(shape)));

    // Where each row of a level goes among the output's rows of that level.
    TROUPE_ASSIGN_OR_RETURN(Tensor places,
                            IndexVector(context, nested[0].size() - 1, kNoRow));
    for (int64_t row = 0; row < std::min(places.size(), shape[0]); ++row) {
      places.data<int64_t>()[row] = row;
    }
    for (size_t level = 0; level < nested.size(); ++level) {
      TROUPE_ASSIGN_OR_RETURN(
          places, PlaceItems(context, places, nested[level], shape[level + 1]));
    }
    return ScatterRows(context, ScatterMode::kUpdate,
                       values.Rows(0, places.size()), places.flat<int64_t>(),
                       *output);
  }

 private:
  static constexpr int kFirstPartition = 3;

  absl::StatusOr<std::vector<Tensor>> ReadPartitions(
      const KernelContext& context) const {
    std::vector<Tensor> nested;
    int64_t rows = context.input(kFirstPartition).size() - 1;
    for (int i = 0; i < std::ssize(kinds_); ++i) {
      const Tensor& partition = context.input(kFirstPartition + i);
      if (kinds_[i] == "FIRST_DIM_SIZE") {
        TROUPE_ASSIGN_OR_RETURN(rows,
                                ReadInt(partition, "the first dimension"));
        continue;
      }
      TROUPE_ASSIGN_OR_RETURN(const Tensor splits,
                              kinds_[i] == "ROW_SPLITS"
                                  ? ReadRowSplits(context, partition, INT64_MAX)
                                  : SplitsOfRowIds(context, partition, rows));
      if (splits.size() - 1 != rows) {
        return InvalidArgument("row partition ", i, " must describe ", rows,
                               " rows");
      }
      rows = splits.flat<int64_t>().back();
      nested.push_back(splits);
    }
    if (rows > context.input(1).dim(0)) {
      return InvalidArgument("the row partitions need ", rows, " values");
    }
    return nested;
  }

  // The `shape` input, with the ragged tensor's own bounds where it has -1.
  static absl::StatusOr<Shape> OutputShape(const KernelContext& context,
                                           const std::vector<Tensor>& nested) {
    Shape shape = {nested[0].size() - 1};
    for (const Tensor& splits : nested) shape.push_back(WidestRow(splits));
    AppendDims(context.input(1).shape(), 1, context.input(1).rank(), shape);
    if (context.input(0).rank() == 0) return shape;
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(context.input(0), {std::ssize(shape)}, "shape"));
    TROUPE_ASSIGN_OR_RETURN(const Shape wanted,
                            ReadInts(context.input(0), "shape"));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (wanted[axis] == -1) continue;
      if (axis > nested.size() && wanted[axis] != shape[axis]) {
        return InvalidArgument("shape ", wanted,
                               " does not suit values of shape ",
                               context.input(1).shape());
      }
      shape[axis] = wanted[axis];
    }
    return shape;
  }

  // Items past `width`, and those of a row that has no place, are dropped.
  static absl::StatusOr<Tensor> PlaceItems(const KernelContext& context,
                                           const Tensor& row_places,
                                           const Tensor& splits,
                                           int64_t width) {
    TROUPE_ASSIGN_OR_RETURN(
        Tensor places,
        IndexVector(context, splits.flat<int64_t>().back(), kNoRow));
    for (int64_t row = 0; row < row_places.size(); ++row) {
      const int64_t place = row_places.data<int64_t>()[row];
      const int64_t* bounds = splits.data<int64_t>() + row;
      const int64_t count =
          place == kNoRow ? 0 : std::min(bounds[1] - bounds[0], width);
      for (int64_t i = 0; i < count; ++i)
        places.data<int64_t>()[bounds[0] + i] = place * width + i;
    }
    return places;
  }

  const std::vector<std::string> kinds_;
};

}  // namespace

void AddRaggedKernels(KernelRegistry& kernels) {
  kernels.Add("RaggedGather", RaggedGather);
  kernels.Add("RaggedRange", Widened(RaggedRange));
  kernels.Add("RaggedTensorToSparse", RaggedTensorToSparse);
  kernels.Add("RaggedTensorToTensor", KernelOf<RaggedToDenseKernel>());
}

}  // namespace troupe
