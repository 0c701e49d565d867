// Element-wise arithmetic on sparse tensors. These ops only pair up entries;
// the kernel of the dense op then does the arithmetic.
#include <complex>
#include <memory>

#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/builtin_kernels.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/composite/composite_kernels.h"
#include "runtime/kernels/composite/sparse_tensor.h"

namespace troupe {
namespace {

class PairingKernel : public Kernel {
 protected:
  PairingKernel(KernelSetup& setup, const char* dense_op)
      : dtype_(setup.attrs.Type("T")) {
    RequireNumber(setup, dtype_);
    KernelSetup dense = {.name = setup.name,
                         .op = dense_op,
                         .attrs = setup.attrs,
                         .input_types = {dtype_, dtype_},
                         .output_types = {dtype_},
                         .input_is_constant = {false, false},
                         .environment = setup.environment};
    auto kernel = BuiltinKernels().Create(dense);
    setup.Fail(kernel.status());
    if (kernel.ok()) dense_ = *std::move(kernel);
  }

  absl::StatusOr<Tensor> Combine(const KernelContext& context, Tensor a,
                                 Tensor b) const {
    const KernelContext::Input inputs[] = {{&a, true}, {&b, true}};
    Tensor result;
    KernelContext dense(inputs, {&result, 1}, &dtype_, context.device(),
                        context.stop());
    TROUPE_RETURN_IF_ERROR(dense_->Compute(dense));
    return result;
  }

 private:
  const DType dtype_;
  std::unique_ptr<Kernel> dense_;
};

// The dense operand stretches to the sparse one's shape, and only the entries
// of the sparse one get results.
class SparseWithDenseKernel final : public PairingKernel {
 public:
  SparseWithDenseKernel(KernelSetup& setup, const char* dense_op)
      : PairingKernel(setup, dense_op) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const SparseTensor sparse,
                            SparseTensor::OfInputs(context, 0));
    const Tensor& dense = context.input(3);
    const int missing = sparse.rank() - dense.rank();
    Shape strides(sparse.rank());
    bool stretches = missing >= 0;
    for (int64_t axis = dense.rank() - 1, stride = 1; stretches && axis >= 0;
         --axis) {
      const int64_t dim = dense.shape()[axis];
      stretches = dim == 1 || dim == sparse.shape[missing + axis];
      if (dim != 1) strides[missing + axis] = stride;
      stride *= dim;
    }
    if (!stretches) {
      return InvalidArgument("cannot broadcast the dense shape ", dense.shape(),
                             " to the sparse shape ", sparse.shape);
    }
    TROUPE_RETURN_IF_ERROR(sparse.CheckBounds());
    TROUPE_ASSIGN_OR_RETURN(Tensor places, IndexVector(context, sparse.size()));
    const int64_t* index = sparse.indices.data<int64_t>();
    for (int64_t& place : places.flat<int64_t>()) {
      for (int64_t stride : strides) place += stride * *index++;
    }
    TROUPE_ASSIGN_OR_RETURN(
        Tensor partners,
        PickRows(context, dense.Reinterpreted(dense.dtype(), {dense.size()}),
                 places.flat<int64_t>()));
    TROUPE_ASSIGN_OR_RETURN(context.output(0), Combine(context, sparse.values,
                                                       std::move(partners)));
    return absl::OkStatus();
  }
};

// The result has an entry wherever either operand has one. SparseAdd also has a
// threshold, and gives the shape.
class SparseWithSparseKernel final : public PairingKernel {
 public:
  SparseWithSparseKernel(KernelSetup& setup, const char* dense_op)
      : PairingKernel(setup, dense_op) {
    if (setup.input_types.size() > kThreshold)
      RequireReal(setup, setup.input_types[kThreshold]);
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const SparseTensor a,
                            SparseTensor::OfInputs(context, 0));
    TROUPE_ASSIGN_OR_RETURN(const SparseTensor b,
                            SparseTensor::OfInputs(context, 3));
    if (a.shape != b.shape) {
      return InvalidArgument("the sparse tensors have shapes ", a.shape,
                             " and ", b.shape);
    }
    TROUPE_ASSIGN_OR_RETURN(const EntryPairs pairs,
                            EntryPairs::Of(context, a.indices, b.indices));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor left, PickRows(context, a.values, pairs.first.flat<int64_t>()));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor right,
        PickRows(context, b.values, pairs.second.flat<int64_t>()));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor values, Combine(context, std::move(left), std::move(right)));
    if (context.num_inputs() <= kThreshold) {
      context.SetOutput(0, pairs.indices);
      context.SetOutput(1, std::move(values));
      return absl::OkStatus();
    }
    TROUPE_ASSIGN_OR_RETURN(const Tensor kept,
                            KeptEntries(context, pairs, values));
    SparseTensor sum = {.shape = a.shape};
    TROUPE_ASSIGN_OR_RETURN(
        sum.indices, PickRows(context, pairs.indices, kept.flat<int64_t>()));
    TROUPE_ASSIGN_OR_RETURN(sum.values,
                            PickRows(context, values, kept.flat<int64_t>()));
    return sum.SetOutputs(context);
  }

 private:
  static constexpr int kThreshold = 6;

  // Only a sum of two entries must reach the threshold, which NaN does not.
  static absl::StatusOr<Tensor> KeptEntries(const KernelContext& context,
                                            const EntryPairs& pairs,
                                            const Tensor& sums) {
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(kThreshold), 0, "thresh"));
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor least,
        Converted(context, context.input(kThreshold), DType::kDouble));
    TROUPE_ASSIGN_OR_RETURN(const Tensor wide,
                            Converted(context, sums, DType::kComplex128));
    TROUPE_ASSIGN_OR_RETURN(Tensor kept, IndexVector(context, sums.size()));
    int64_t count = 0;
    for (int64_t i = 0; i < sums.size(); ++i) {
      if (pairs.first.data<int64_t>()[i] == kNoRow ||
          pairs.second.data<int64_t>()[i] == kNoRow ||
          std::abs(wide.data<std::complex<double>>()[i]) >=
              least.scalar<double>())
        kept.data<int64_t>()[count++] = i;
    }
    return kept.Rows(0, count);
  }
};

absl::Status SparseAddGrad(KernelContext& context) {
  const Tensor& gradient = context.input(0);
  const Tensor& sum_indices = context.input(3);
  TROUPE_RETURN_IF_ERROR(ExpectRank(sum_indices, 2, "sum_indices"));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(gradient, {sum_indices.dim(0)}, "backprop_val_grad"));
  for (int term = 0; term < 2; ++term) {
    const Tensor& indices = context.input(1 + term);
    TROUPE_ASSIGN_OR_RETURN(const EntryPairs pairs,
                            EntryPairs::Of(context, indices, sum_indices));
    TROUPE_ASSIGN_OR_RETURN(Tensor rows, IndexVector(context, indices.dim(0)));
    TROUPE_RETURN_IF_ERROR(ScatterRows(context, ScatterMode::kUpdate,
                                       pairs.second,
                                       pairs.first.flat<int64_t>(), rows));
    TROUPE_ASSIGN_OR_RETURN(context.output(term),
                            PickRows(context, gradient, rows.flat<int64_t>()));
  }
  return absl::OkStatus();
}

}  // namespace

void AddSparseArithmeticKernels(KernelRegistry& kernels) {
  const auto with_dense = KernelOf<SparseWithDenseKernel, const char*>;
  kernels.Add("SparseDenseCwiseAdd", with_dense("AddV2"));
  kernels.Add("SparseDenseCwiseDiv", with_dense("Div"));
  kernels.Add("SparseDenseCwiseMul", with_dense("Mul"));
  const auto with_sparse = KernelOf<SparseWithSparseKernel, const char*>;
  kernels.Add("SparseAdd", with_sparse("AddV2"));
  kernels.Add("SparseSparseMaximum", with_sparse("Maximum"));
  kernels.Add("SparseSparseMinimum", with_sparse("Minimum"));
  kernels.Add("SparseAddGrad",
              KernelOf<TypedKernel>(SparseAddGrad, RequireNumber, "T"));
}

}  // namespace troupe
