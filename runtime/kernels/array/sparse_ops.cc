// Ops on sparse tensors. One is three tensors: a matrix with the N-d index of
// each entry, the entries' values, and the dense shape.
#include <algorithm>
#include <complex>
#include <numeric>
#include <type_traits>

#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"

namespace troupe {
namespace {

// The dense shape of the sparse tensor in inputs 0 to 2, whose parts must agree
// in size.
absl::StatusOr<Shape> ReadDenseShape(const KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          ReadIntVector(context.input(2), "the dense shape"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 1, "values"));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(0),
                  {context.input(1).size(), std::ssize(shape)}, "indices"));
  return shape;
}

class SparseToDenseKernel : public Kernel {
 public:
  explicit SparseToDenseKernel(KernelSetup& setup)
      : check_order_(setup.attrs.Bool("validate_indices")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& indices = context.input(0);
    const Tensor& values = context.input(2);
    TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                            ReadIntVector(context.input(1), "output_shape"));
    const int64_t count = indices.rank() > 0 ? indices.dim(0) : 1;
    if (indices.rank() > 1 || shape.size() != 1) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(indices, {count, std::ssize(shape)}, "sparse_indices"));
    }
    if (values.rank() > 0)
      TROUPE_RETURN_IF_ERROR(ExpectShape(values, {count}, "sparse_values"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(3), 0, "default_value"));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    TROUPE_RETURN_IF_ERROR(
        FillWith(context.device(), context.input(3), *output));
    TROUPE_ASSIGN_OR_RETURN(const Tensor flat,
                            FlatIndices(context, indices, count, shape));
    const int64_t* positions = flat.data<int64_t>();
    for (int64_t i = 1; check_order_ && i < count; ++i) {
      if (positions[i] <= positions[i - 1])
        return InvalidArgument("indices[", i, "] is repeated or out of order");
    }
    return CopyRows(values, *output, 1, [&](const auto copy) {
      for (int64_t i = 0; i < count; ++i)
        copy(values.rank() > 0 ? i : 0, positions[i]);
    });
  }

 private:
  const bool check_order_;
};

absl::Status SparseReshape(KernelContext& context) {
  const Tensor& indices = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(const Shape from,
                          ReadIntVector(context.input(1), "input_shape"));
  TROUPE_ASSIGN_OR_RETURN(Shape to,
                          ReadIntVector(context.input(2), "new_shape"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(indices, 2, "indices"));
  const int64_t count = indices.dim(0);
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(indices, {count, std::ssize(from)}, "indices"));
  const int64_t size = NumElements(from);
  if (auto unknown = std::find(to.begin(), to.end(), -1); unknown != to.end()) {
    *unknown = 1;
    const int64_t known = NumElements(to);
    *unknown = known > 0 ? size / known : -1;
  }
  if (size < 0 || NumElements(to) != size) {
    return InvalidArgument("cannot reshape a sparse tensor from ", from, " to ",
                           to);
  }
  TROUPE_RETURN_IF_ERROR(SetIntVectorOutput(context, 1, to));
  if (from == to) {
    context.ForwardInput(0, 0);
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(const Tensor flat,
                          FlatIndices(context, indices, count, from));
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(0, {count, std::ssize(to)}));
  for (int64_t i = 0; i < count; ++i) {
    int64_t rest = flat.data<int64_t>()[i];
    for (size_t axis = to.size(); axis-- > 0; rest /= to[axis]) {
      output->data<int64_t>()[i * to.size() + axis] = rest % to[axis];
    }
  }
  return absl::OkStatus();
}

absl::Status SparseReorder(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ReadDenseShape(context).status());
  TROUPE_ASSIGN_OR_RETURN(const Tensor indices,
                          AsIndices(context, context.input(0)));
  const int64_t rank = indices.dim(1);
  TROUPE_ASSIGN_OR_RETURN(Tensor scratch, IndexVector(context, indices.dim(0)));
  const absl::Span<int64_t> order = scratch.flat<int64_t>();
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    const int64_t* first = indices.data<int64_t>() + a * rank;
    const auto [left, right] =
        std::mismatch(first, first + rank, indices.data<int64_t>() + b * rank);
    return left == first + rank ? a < b : *left < *right;
  });
  TROUPE_RETURN_IF_ERROR(
      SetOutputToRows(context, 0, indices.shape(), indices, order));
  return SetOutputToRows(context, 1, scratch.shape(), context.input(1), order);
}

// Entries come out grouped by row, and within a row in the order given.
// `indices` is an int64 matrix that starts with each entry's row.
absl::Status FillEmptyRows(KernelContext& context, const Tensor& indices,
                           int64_t rows) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(3), 0, "default_value"));
  const int64_t count = indices.dim(0);
  const int64_t rank = indices.dim(1);
  TROUPE_ASSIGN_OR_RETURN(Tensor scratch, IndexVector(context, rows));
  // Each row's size, then its position.
  int64_t* next = scratch.data<int64_t>();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = indices.data<int64_t>()[i * rank];
    if (row < 0 || row >= rows) {
      return InvalidArgument("indices[", i, ", 0] = ", row, " is not in [0, ",
                             rows, ")");
    }
    ++next[row];
  }
  const int64_t total = count + std::count(next, next + rows, 0);
  TROUPE_ASSIGN_OR_RETURN(Tensor * new_indices,
                          context.AllocateOutput(0, {total, rank}));
  TROUPE_ASSIGN_OR_RETURN(Tensor * new_values,
                          context.AllocateOutput(1, {total}));
  TROUPE_ASSIGN_OR_RETURN(Tensor * was_empty,
                          context.AllocateOutput(2, {rows}));
  TROUPE_ASSIGN_OR_RETURN(Tensor * moved_to,
                          context.AllocateOutput(3, {count}));
  SetZero(*new_indices);
  TROUPE_RETURN_IF_ERROR(
      FillWith(context.device(), context.input(3), *new_values));
  for (int64_t row = 0, position = 0; row < rows; ++row) {
    was_empty->data<bool>()[row] = next[row] == 0;
    new_indices->data<int64_t>()[position * rank] = row;
    position += std::max<int64_t>(std::exchange(next[row], position), 1);
  }
  const absl::Span<int64_t> positions = moved_to->flat<int64_t>();
  for (int64_t i = 0; i < count; ++i)
    positions[i] = next[indices.data<int64_t>()[i * rank]]++;
  TROUPE_RETURN_IF_ERROR(ScatterRows(context, ScatterMode::kUpdate, indices,
                                     positions, *new_indices));
  return ScatterRows(context, ScatterMode::kUpdate, context.input(1), positions,
                     *new_values);
}

absl::Status SparseFillEmptyRows(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, ReadDenseShape(context));
  if (shape.empty())
    return InvalidArgument("the dense shape must not be empty");
  TROUPE_ASSIGN_OR_RETURN(const Tensor indices,
                          AsIndices(context, context.input(0)));
  return FillEmptyRows(context, indices, shape[0]);
}

// The row numbers of a ragged tensor's values serve as indices.
absl::Status RaggedFillEmptyRows(KernelContext& context) {
  const int64_t count = context.input(1).size();
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 1, "values"));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(0), {count}, "value_rowids"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "nrows"));
  TROUPE_ASSIGN_OR_RETURN(Tensor indices, AsIndices(context, context.input(0)));
  TROUPE_RETURN_IF_ERROR(indices.Reshape({count, 1}));
  TROUPE_RETURN_IF_ERROR(
      FillEmptyRows(context, indices, context.input(2).scalar<int64_t>()));
  return context.output(0).Reshape({context.output(0).size()});
}

absl::Status SparseFillEmptyRowsGrad(KernelContext& context) {
  const Tensor& gradient = context.input(1);
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 1, "reverse_index_map"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(gradient, 1, "grad_values"));
  TROUPE_ASSIGN_OR_RETURN(const Tensor moved_to,
                          AsIndices(context, context.input(0)));
  const absl::Span<const int64_t> positions = moved_to.flat<int64_t>();
  TROUPE_RETURN_IF_ERROR(
      CheckIndices(positions, gradient.size(), "reverse_index_map"));
  TROUPE_RETURN_IF_ERROR(
      SetOutputToRows(context, 0, moved_to.shape(), gradient, positions));
  // The other entries came from the default value, which gets their sum.
  TROUPE_ASSIGN_OR_RETURN(Tensor rows, IndexVector(context, gradient.size()));
  for (int64_t position : positions) rows.data<int64_t>()[position] = kNoRow;
  TROUPE_ASSIGN_OR_RETURN(Tensor * sum, context.AllocateOutput(1, {}));
  SetZero(*sum);
  return ScatterRows(context, ScatterMode::kAdd, gradient, rows.flat<int64_t>(),
                     *sum);
}

absl::Status SparseSlice(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Shape shape, ReadDenseShape(context));
  const int64_t rank = std::ssize(shape);
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(3), {rank}, "start"));
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(4), {rank}, "size"));
  TROUPE_ASSIGN_OR_RETURN(const Shape start,
                          ReadInts(context.input(3), "start"));
  TROUPE_ASSIGN_OR_RETURN(const Shape size, ReadInts(context.input(4), "size"));
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (SizeSum({start[axis], size[axis]}) < 0 || shape[axis] < 0) {
      return InvalidArgument("the start, size or dimension of axis ", axis,
                             " is out of range");
    }
    shape[axis] = std::clamp<int64_t>(shape[axis] - start[axis], 0, size[axis]);
  }
  TROUPE_ASSIGN_OR_RETURN(const Tensor indices,
                          AsIndices(context, context.input(0)));
  TROUPE_ASSIGN_OR_RETURN(Tensor scratch, IndexVector(context, indices.dim(0)));
  int64_t count = 0;
  for (int64_t i = 0; i < indices.dim(0); ++i) {
    bool is_inside = true;
    for (int64_t axis = 0; is_inside && axis < rank; ++axis) {
      const int64_t index = indices.data<int64_t>()[i * rank + axis];
      is_inside = index >= start[axis] && index - start[axis] < size[axis];
    }
    if (is_inside) scratch.data<int64_t>()[count++] = i;
  }
  const absl::Span<const int64_t> kept = scratch.flat<int64_t>().first(count);
  TROUPE_RETURN_IF_ERROR(
      SetOutputToRows(context, 0, {count, rank}, indices, kept));
  for (int64_t i = 0; i < count * rank; ++i)
    context.output(0).data<int64_t>()[i] -= start[i % rank];
  TROUPE_RETURN_IF_ERROR(
      SetOutputToRows(context, 1, {count}, context.input(1), kept));
  return SetIntVectorOutput(context, 2, shape);
}

absl::Status SparseTensorDenseAdd(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape, ReadDenseShape(context));
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(3), shape, "b"));
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor flat,
      FlatIndices(context, context.input(0), context.input(1).size(), shape));
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          SetOutputToWritableInput(context, 3));
  return ScatterRows(context, ScatterMode::kAdd, context.input(1),
                     flat.flat<int64_t>(), *output);
}

class SparseMatMulKernel : public Kernel {
 public:
  explicit SparseMatMulKernel(KernelSetup& setup)
      : row_axis_(setup.attrs.Bool("adjoint_a") ? 1 : 0),
        transpose_b_(setup.attrs.Bool("adjoint_b")) {
    const DType dtype = setup.output_types[0];
    if (dtype == DType::kInt32) return;
    if (!IsFloating(dtype) && dtype != DType::kComplex64 &&
        dtype != DType::kComplex128)
      setup.Fail(UnsupportedType(dtype));
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Shape shape, ReadDenseShape(context));
    TROUPE_ASSIGN_OR_RETURN(const Tensor b, DenseFactor(context));
    if (shape.size() != 2 || shape[1 - row_axis_] != b.dim(0)) {
      return InvalidArgument("cannot multiply shapes ", shape, " and ",
                             context.input(3).shape());
    }
    const int64_t width = b.dim(1);
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * output, context.AllocateOutput(0, {shape[row_axis_], width}));
    SetZero(*output);
    TROUPE_ASSIGN_OR_RETURN(const Tensor indices,
                            AsIndices(context, context.input(0)));
    return Dispatch(Types(), ArithmeticOf(b.dtype()), [&]<typename T>() {
      for (int64_t i = 0; i < indices.dim(0); ++i) {
        const int64_t row = indices.data<int64_t>()[2 * i + row_axis_];
        const int64_t inner = indices.data<int64_t>()[2 * i + 1 - row_axis_];
        if (row < 0 || row >= output->dim(0) || inner < 0 ||
            inner >= b.dim(0)) {
          return InvalidArgument("indices[", i, "] does not index into shape ",
                                 shape);
        }
        const T factor =
            ConjugateIf(row_axis_ == 1, context.input(1).data<T>()[i]);
        const T* from = b.data<T>() + inner * width;
        T* to = output->data<T>() + row * width;
        for (int64_t column = 0; column < width; ++column)
          to[column] += factor * ConjugateIf(transpose_b_, from[column]);
      }
      return absl::OkStatus();
    });
  }

 private:
  using Types = TypeList<float, double, uint32_t, std::complex<float>,
                         std::complex<double>>;

  // Integers wrap around.
  static DType ArithmeticOf(DType dtype) {
    return dtype == DType::kInt32 ? DType::kUint32 : dtype;
  }

  template <typename T>
  static T ConjugateIf(bool conjugates, T value) {
    if constexpr (!std::is_arithmetic_v<T>) {
      if (conjugates) return std::conj(value);
    }
    return value;
  }

  absl::StatusOr<Tensor> DenseFactor(const KernelContext& context) const {
    const Tensor& b = context.input(3);
    TROUPE_RETURN_IF_ERROR(ExpectRank(b, 2, "b"));
    if (!transpose_b_) return b;
    const Shape shape = {b.dim(1), b.dim(0)};
    TROUPE_ASSIGN_OR_RETURN(Tensor transposed,
                            context.Allocate(b.dtype(), shape));
    TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), shape, b,
                                       {{1, b.dim(1)}}, transposed,
                                       DenseLayout(shape)));
    return transposed;
  }

  const int row_axis_;
  const bool transpose_b_;
};

}  // namespace

void AddSparseKernels(KernelRegistry& kernels) {
  kernels.Add("RaggedFillEmptyRows", RaggedFillEmptyRows);
  kernels.Add("RaggedFillEmptyRowsGrad", SparseFillEmptyRowsGrad);
  kernels.Add("SparseFillEmptyRows", SparseFillEmptyRows);
  kernels.Add("SparseFillEmptyRowsGrad", SparseFillEmptyRowsGrad);
  kernels.Add("SparseReorder", SparseReorder);
  kernels.Add("SparseReshape", SparseReshape);
  kernels.Add("SparseSlice", SparseSlice);
  kernels.Add("SparseTensorDenseAdd", SparseTensorDenseAdd);
  kernels.Add("SparseTensorDenseMatMul",
              Widened(KernelOf<SparseMatMulKernel>()));
  kernels.Add("SparseToDense", KernelOf<SparseToDenseKernel>());
}

}  // namespace troupe
