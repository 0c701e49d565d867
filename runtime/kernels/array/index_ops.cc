// Ops that find positions in a tensor, or group its elements by position.
#include <algorithm>
#include <bit>
#include <complex>
#include <functional>
#include <string>

#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/array/gather.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe {
namespace {

// Adds to `shape` that of one item of `data`, whose own shape must start with
// that of `indices`.
absl::Status AppendItemShape(const Tensor& data, const Tensor& indices,
                             Shape& shape) {
  if (data.rank() < indices.rank() ||
      !std::equal(indices.shape().begin(), indices.shape().end(),
                  data.shape().begin())) {
    return InvalidArgument("the data's shape ", data.shape(),
                           " must start with the indices' shape ",
                           indices.shape());
  }
  AppendDims(data.shape(), indices.rank(), data.rank(), shape);
  return absl::OkStatus();
}

absl::Status DynamicPartition(KernelContext& context) {
  const Tensor& data = context.input(0);
  Shape shape = {0};
  TROUPE_RETURN_IF_ERROR(AppendItemShape(data, context.input(1), shape));
  TROUPE_ASSIGN_OR_RETURN(const Tensor wide,
                          AsIndices(context, context.input(1)));
  const absl::Span<const int64_t> partitions = wide.flat<int64_t>();
  TROUPE_RETURN_IF_ERROR(
      CheckIndices(partitions, context.num_outputs(), "partitions"));
  Shape next(context.num_outputs() + 1, 0);
  for (int64_t partition : partitions) ++next[partition + 1];
  for (int i = 0; i < context.num_outputs(); ++i) next[i + 1] += next[i];
  TROUPE_ASSIGN_OR_RETURN(Tensor rows, IndexVector(context, wide.size()));
  for (int64_t row = 0; row < wide.size(); ++row) {
    rows.data<int64_t>()[next[partitions[row]]++] = row;
  }
  for (int i = 0; i < context.num_outputs(); ++i) {
    const int64_t begin = i == 0 ? 0 : next[i - 1];
    shape[0] = next[i] - begin;
    TROUPE_RETURN_IF_ERROR(
        SetOutputToRows(context, i, shape, data,
                        rows.flat<int64_t>().subspan(begin, shape[0])));
  }
  return absl::OkStatus();
}

absl::Status DynamicStitch(KernelContext& context) {
  const int count = context.num_inputs() / 2;
  int64_t rows = 0;
  Shape shape;
  for (int i = 0; i < count; ++i) {
    Shape own = {0};
    TROUPE_RETURN_IF_ERROR(
        AppendItemShape(context.input(count + i), context.input(i), own));
    if (i > 0 && own != shape) {
      return InvalidArgument("the items of data[", i,
                             "] differ in shape from those of data[0]");
    }
    shape = std::move(own);
    for (int64_t row : context.input(i).flat<int32_t>()) {
      rows = std::max(rows, row + 1);
    }
  }
  shape[0] = rows;
  TROUPE_ASSIGN_OR_RETURN(Tensor * merged, context.AllocateOutput(0, shape));
  SetZero(*merged);
  for (int i = 0; i < count; ++i) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor indices,
                            AsIndices(context, context.input(i)));
    TROUPE_RETURN_IF_ERROR(
        CheckIndices(indices.flat<int64_t>(), rows, "indices"));
    TROUPE_RETURN_IF_ERROR(ScatterRows(context, ScatterMode::kUpdate,
                                       context.input(count + i),
                                       indices.flat<int64_t>(), *merged));
  }
  return absl::OkStatus();
}

// A cast to bool would see only the real part of a complex number.
absl::StatusOr<Tensor> IsNotZero(KernelContext& context, const Tensor& x) {
  if (x.dtype() != DType::kComplex64 && x.dtype() != DType::kComplex128)
    return Converted(context, x, DType::kBool);
  TROUPE_ASSIGN_OR_RETURN(const Tensor wide,
                          Converted(context, x, DType::kComplex128));
  TROUPE_ASSIGN_OR_RETURN(Tensor mask,
                          context.Allocate(DType::kBool, x.shape()));
  for (int64_t i = 0; i < x.size(); ++i)
    mask.data<bool>()[i] = wide.data<std::complex<double>>()[i] != 0.0;
  return mask;
}

absl::Status Where(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(context.input(0), 1, "input"));
  TROUPE_ASSIGN_OR_RETURN(Tensor mask, IsNotZero(context, context.input(0)));
  if (mask.IsAliased()) {  // It is read twice.
    TROUPE_ASSIGN_OR_RETURN(mask, context.device().allocator().Copy(mask));
  }
  const absl::Span<const uint8_t> flags = mask.flat<uint8_t>();
  const int rank = mask.rank();
  const int64_t count = mask.size() - std::count(flags.begin(), flags.end(), 0);
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(0, {count, rank}));
  int64_t* next = output->data<int64_t>();
  Shape position(rank, 0);
  int64_t* index = position.data();
  const int64_t* dims = mask.shape().data();
  for (uint8_t flag : flags) {
    for (int axis = 0; flag != 0 && axis < rank; ++axis) *next++ = index[axis];
    for (int axis = rank - 1; axis >= 0 && ++index[axis] == dims[axis];
         --axis) {
      index[axis] = 0;
    }
  }
  return absl::OkStatus();
}

class OneHotKernel : public Kernel {
 public:
  explicit OneHotKernel(KernelSetup& setup) : axis_(setup.attrs.Int("axis")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "depth"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "on_value"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(3), 0, "off_value"));
    TROUPE_ASSIGN_OR_RETURN(const Tensor indices,
                            AsIndices(context, context.input(0)));
    TROUPE_ASSIGN_OR_RETURN(const int axis,
                            NormalizeAxis(axis_, indices.rank() + 1));
    const int64_t depth = context.input(1).scalar<int32_t>();
    Shape shape = indices.shape();
    shape.insert(shape.begin() + axis, depth);
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    TROUPE_RETURN_IF_ERROR(
        FillWith(context.device(), context.input(3), *output));
    const int64_t inner = DimProduct(indices.shape(), axis, indices.rank());
    return CopyRows(context.input(2), *output, 1, [&](const auto copy) {
      for (int64_t first = 0; first < indices.size(); first += inner) {
        for (int64_t i = 0; i < inner; ++i) {
          const int64_t hot = indices.data<int64_t>()[first + i];
          if (hot >= 0 && hot < depth) copy(0, first * depth + hot * inner + i);
        }
      }
    });
  }

 private:
  const int64_t axis_;
};

absl::Status UnravelIndex(KernelContext& context) {
  if (context.input(0).rank() > 1) {
    return ExpectRank(context.input(0), 1, "indices");
  }
  TROUPE_ASSIGN_OR_RETURN(const Tensor indices,
                          AsIndices(context, context.input(0)));
  TROUPE_ASSIGN_OR_RETURN(const Shape dims,
                          ReadIntVector(context.input(1), "dims"));
  if (NumElements(dims) < 1) {
    return InvalidArgument("dims ", dims, " must be positive and not overflow");
  }
  TROUPE_RETURN_IF_ERROR(
      CheckIndices(indices.flat<int64_t>(), NumElements(dims), "indices"));
  Shape shape = {std::ssize(dims)};
  AppendDims(indices.shape(), 0, indices.rank(), shape);
  TROUPE_ASSIGN_OR_RETURN(Tensor result,
                          context.Allocate(DType::kInt64, shape));
  for (int64_t i = 0; i < indices.size(); ++i) {
    int64_t rest = indices.data<int64_t>()[i];
    for (size_t axis = dims.size(); axis-- > 0; rest /= dims[axis]) {
      result.data<int64_t>()[axis * indices.size() + i] = rest % dims[axis];
    }
  }
  return SetIntOutput(context, 0, shape, result.flat<int64_t>());
}

// For each of the `count` rows of `keys`, the number of the first row equal to
// it. A row with a NaN equals no other.
template <typename T>
void FindFirstEqual(const T* keys, int64_t count, int64_t row_size,
                    absl::Span<int64_t> table, int64_t* first) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const int shift = 64 - std::countr_zero(table.size());
  for (int64_t row = 0; row < count; ++row) {
    const T* key = keys + row * row_size;
    const auto equals = [&](int64_t other) {
      return std::equal(key, key + row_size, keys + other * row_size,
                        std::equal_to<>());
    };
    first[row] = row;
    if (std::is_floating_point_v<T> && !equals(row)) continue;
    uint64_t hash = 0;
    for (int64_t i = 0; i < row_size; ++i) {
      hash = (std::rotl(hash, 29) ^ std::hash<T>()(key[i])) * kGoldenRatio;
    }
    size_t slot = hash >> shift;
    while (table[slot] != kNoRow && !equals(table[slot])) {
      slot = (slot + 1) & (table.size() - 1);
    }
    if (table[slot] == kNoRow) table[slot] = row;
    first[row] = table[slot];
  }
}

absl::StatusOr<Tensor> FirstEqualRows(const KernelContext& context,
                                      const Tensor& rows, int64_t count) {
  DType dtype = rows.dtype();
  if (IsFloating(dtype)) dtype = DType::kDouble;
  if (IsInteger(dtype) || dtype == DType::kBool) dtype = DType::kInt64;
  TROUPE_ASSIGN_OR_RETURN(const Tensor keys, Converted(context, rows, dtype));
  TROUPE_ASSIGN_OR_RETURN(Tensor first, IndexVector(context, count));
  const auto slots =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * count + 2));
  TROUPE_ASSIGN_OR_RETURN(Tensor table, IndexVector(context, slots, kNoRow));
  using Types = TypeList<int64_t, double, std::string>;
  TROUPE_RETURN_IF_ERROR(Dispatch(Types(), dtype, [&]<typename T>() {
    FindFirstEqual(keys.data<T>(), count, count == 0 ? 0 : keys.size() / count,
                   table.flat<int64_t>(), first.data<int64_t>());
    return absl::OkStatus();
  }));
  return first;
}

// The axis along which a Unique op compares slices.
absl::StatusOr<int> UniqueAxis(const KernelContext& context) {
  if (context.num_inputs() == 1 || context.input(1).size() == 0) {
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 1, "x"));
    return 0;
  }
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(1), {1}, "axis"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t axis,
                          ReadInt(context.input(1), "axis"));
  return NormalizeAxis(axis, context.input(0).rank());
}

absl::Status Unique(KernelContext& context) {
  const Tensor& x = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(const int axis, UniqueAxis(context));
  const int64_t outer = DimProduct(x.shape(), 0, axis);
  const int64_t count = x.dim(axis);
  const int64_t inner = DimProduct(x.shape(), axis + 1, x.rank());
  Tensor slices = x;
  if (outer > 1) {
    const Shape extents = {count, outer, inner};
    TROUPE_ASSIGN_OR_RETURN(slices, context.Allocate(x.dtype(), extents));
    TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), extents, x,
                                       {{inner, count * inner, 1}}, slices,
                                       DenseLayout(extents)));
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor ids, FirstEqualRows(context, slices, count));
  TROUPE_ASSIGN_OR_RETURN(Tensor kept, IndexVector(context, count));
  TROUPE_ASSIGN_OR_RETURN(Tensor uses, IndexVector(context, count));
  int64_t* id = ids.data<int64_t>();
  int64_t distinct = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (id[i] == i) kept.data<int64_t>()[distinct] = i;
    id[i] = id[i] == i ? distinct++ : id[id[i]];
    ++uses.data<int64_t>()[id[i]];
  }
  TROUPE_RETURN_IF_ERROR(Gather(context, x, kept.Rows(0, distinct), axis, 0));
  TROUPE_RETURN_IF_ERROR(SetIntVectorOutput(context, 1, ids.flat<int64_t>()));
  if (context.num_outputs() == 2) return absl::OkStatus();
  return SetIntVectorOutput(context, 2, uses.flat<int64_t>().first(distinct));
}

absl::Status ListDiff(KernelContext& context) {
  const Tensor& x = context.input(0);
  const Tensor& y = context.input(1);
  TROUPE_RETURN_IF_ERROR(ExpectRank(x, 1, "x"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(y, 1, "y"));
  TROUPE_ASSIGN_OR_RETURN(Tensor both,
                          context.Allocate(x.dtype(), {y.size() + x.size()}));
  CopyElements(y.dtype(), y.raw(), both.raw(), y.size());
  CopyElements(x.dtype(), x.raw(), both.raw() + y.bytes(), x.size());
  TROUPE_ASSIGN_OR_RETURN(Tensor first,
                          FirstEqualRows(context, both, both.size()));
  int64_t* rows = first.data<int64_t>();
  int64_t count = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (rows[y.size() + i] >= y.size()) rows[count++] = i;
  }
  const absl::Span<const int64_t> kept(rows, count);
  TROUPE_RETURN_IF_ERROR(SetOutputToRows(context, 0, {count}, x, kept));
  return SetIntVectorOutput(context, 1, kept);
}

}  // namespace

void AddIndexKernels(KernelRegistry& kernels) {
  kernels.Add("DynamicPartition", DynamicPartition);
  kernels.Add("DynamicStitch", DynamicStitch);
  kernels.Add("ListDiff", ListDiff);
  kernels.Add("OneHot", KernelOf<OneHotKernel>());
  kernels.Add("ParallelDynamicStitch", DynamicStitch);
  for (const char* op :
       {"Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"}) {
    kernels.Add(op, Unique);
  }
  kernels.Add("UnravelIndex", UnravelIndex);
  kernels.Add("Where", Where);
}

}  // namespace troupe
