#include "runtime/kernels/algebra/matrix_op.h"

#include <algorithm>

#include "runtime/core/mutex.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/common/complex.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe::algebra {
namespace {

using Dims = absl::Span<const int64_t>;

Dims BatchOf(const Tensor& matrices) {
  return Dims(matrices.shape()).first(matrices.rank() - 2);
}

DType WorkingType(DType dtype) {
  return IsComplex(dtype) ? DType::kComplex128 : DType::kDouble;
}

// The failure of a batch's earliest matrix, whichever thread finds it.
class EarliestFailure {
 public:
  void Note(int64_t item, const absl::Status& status) {
    const LockGuard lock(mutex_);
    if (status_.ok() || item < item_) {
      item_ = item;
      status_ = status;
    }
  }
  absl::Status status() {
    const LockGuard lock(mutex_);
    return status_;
  }

 private:
  Mutex mutex_;
  int64_t item_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

class EachMatrix final : public Kernel {
 public:
  EachMatrix(KernelSetup& setup, const MatrixOp& op) : op_(op) {
    const Attributes& attrs = setup.attrs;
    options_ = {attrs.Bool("adjoint"),
                attrs.Bool("lower"),
                attrs.Bool("full_matrices"),
                attrs.Bool("compute_uv") || attrs.Bool("compute_v"),
                attrs.Bool("fast"),
                attrs.Bool("partial_pivoting"),
                attrs.Bool("perturb_singular")};
    const DType dtype = setup.input_types[0];
    solve_ = IsComplex(dtype)    ? op.complex
             : IsFloating(dtype) ? op.real
                                 : nullptr;
    if (solve_ == nullptr) setup.Fail(UnsupportedType(dtype));
    if (options_.perturb_singular && !options_.partial_pivoting)
      setup.Fail(InvalidArgument("perturb_singular needs partial_pivoting"));
    if (dtype != WorkingType(dtype))
      epsilon_ = std::numeric_limits<float>::epsilon();
  }

  absl::Status Compute(KernelContext& context) override {
    // The inputs, and then the outputs.
    std::vector<Tensor> tensors(context.num_inputs() - op_.other_inputs);
    std::vector<Extent> extents;
    Shape batch;
    for (int i = 0; i < std::ssize(tensors); ++i) {
      const Tensor& input = context.input(i);
      TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(input, 2, "each input"));
      if (!op_.broadcasts && BatchOf(input) != BatchOf(context.input(0))) {
        return InvalidArgument(
            "the batch axes must be the same, but the shapes are ",
            context.input(0).shape(), " and ", input.shape());
      }
      TROUPE_ASSIGN_OR_RETURN(batch, BroadcastShapes(batch, BatchOf(input)));
      TROUPE_ASSIGN_OR_RETURN(
          tensors[i], Converted(context, input, WorkingType(input.dtype())));
      extents.push_back({input.dim(input.rank() - 2), input.shape().back()});
    }
    const int inputs = static_cast<int>(tensors.size());
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Shape> shapes,
                            op_.shapes(context, options_, extents));
    bool has_elements = false;
    for (const Shape& own : shapes) {
      Shape shape = batch;
      for (const int64_t dim : own) shape.push_back(dim);
      const DType dtype =
          context.output_type(static_cast<int>(tensors.size()) - inputs);
      TROUPE_ASSIGN_OR_RETURN(tensors.emplace_back(),
                              context.Allocate(WorkingType(dtype), shape));
      extents.push_back(
          {own.size() == 2 ? own[0] : 1, own.empty() ? 1 : own.back()});
      has_elements |= tensors.back().size() > 0;
    }
    if (has_elements)
      TROUPE_RETURN_IF_ERROR(
          SolveAll(context, batch, tensors, extents, inputs));
    for (int i = 0; i < context.num_outputs(); ++i) {
      if (i < std::ssize(shapes)) {
        TROUPE_RETURN_IF_ERROR(
            SetConvertedOutput(context, i, tensors[inputs + i]));
      } else {
        TROUPE_ASSIGN_OR_RETURN(Tensor * unused, context.AllocateOutput(i, {}));
        SetZero(*unused);
      }
    }
    return absl::OkStatus();
  }

 private:
  // Which of an input's matrices belongs at a place of the stretched batch.
  static int64_t SourceOf(Dims own, Dims batch, int64_t item) {
    int64_t source = 0;
    for (int64_t back = 1, stride = 1; back <= std::ssize(own); ++back) {
      const int64_t size = own[own.size() - back];
      source += item % size * stride;
      item /= batch[batch.size() - back];
      stride *= size;
    }
    return source;
  }

  absl::Status SolveAll(const KernelContext& context, const Shape& batch,
                        std::vector<Tensor>& tensors,
                        const std::vector<Extent>& extents, int inputs) const {
    const CpuDevice& device = context.device();
    const int64_t count = NumElements(batch);
    const bool shares_batch = count >= device.threads();
    int64_t bytes = 0;
    for (size_t i = 0; i < tensors.size(); ++i) {
      bytes += extents[i].rows * extents[i].columns *
               static_cast<int64_t>(ElementSize(tensors[i].dtype()));
    }
    // The algorithms' matrices are on the heap, but count against the limit.
    TROUPE_ASSIGN_OR_RETURN(const Tensor claim,
                            context.Allocate(DType::kUint8, {1}));
    const int64_t needed =
        bytes * op_.copies * (shares_batch ? device.threads() : 1);
    if (!Allocator::Charge(claim, needed))
      return ResourceExhausted("there is no room for ", needed,
                               " bytes to work in");
    EarliestFailure failure;
    const auto solve_range = [&](int64_t begin, int64_t end) {
      std::vector<Problem::Place> places(tensors.size());
      const Problem problem = {
          context,
          options_,
          {context.stop(), shares_batch ? nullptr : &device, epsilon_},
          absl::MakeConstSpan(places).first(inputs),
          absl::MakeConstSpan(places).subspan(inputs)};
      for (int64_t item = begin; item < end && !problem.work.stopped();
           ++item) {
        for (int i = 0; i < std::ssize(tensors); ++i) {
          const auto [rows, columns] = extents[i];
          const DType dtype = tensors[i].dtype();
          const int64_t index = op_.broadcasts && i < inputs
                                    ? SourceOf(BatchOf(tensors[i]), batch, item)
                                    : item;
          places[i] = {
              tensors[i].raw() + index * rows * columns * ElementSize(dtype),
              rows, columns, IsComplex(dtype)};
        }
        if (const absl::Status status = solve_(problem); !status.ok())
          return failure.Note(item, status);
      }
    };
    if (shares_batch) {
      constexpr int64_t kSetUpCycles = 500;
      device.ParallelFor(count, kSetUpCycles + bytes * op_.copies, solve_range);
    } else {
      solve_range(0, count);
    }
    TROUPE_RETURN_IF_ERROR(context.stop().Check());
    return failure.status();
  }

  const MatrixOp op_;
  MatrixOptions options_;
  absl::Status (*solve_)(const Problem&);
  double epsilon_ = kEpsilon;
};

template <typename T>
Block<T> RowsAt(const Problem::Place& place) {
  return {reinterpret_cast<T*>(place.data), place.columns, place.rows,
          place.columns};
}

}  // namespace

template <typename T>
Block<T> Problem::InputRows(int input) const {
  return RowsAt<T>(inputs[input]);
}

template <typename T>
Block<T> Problem::OutputRows(int output) const {
  return RowsAt<T>(outputs[output]);
}

template <typename T>
Matrix<T> Problem::Read(int input) const {
  Matrix<T> matrix(inputs[input].rows, inputs[input].columns);
  CopyTransposed(InputRows<T>(input), matrix, /*conjugate=*/false);
  return matrix;
}

template <typename T>
Matrix<T> Problem::ReadOperator() const {
  return options.adjoint ? Adjoint(Read<T>(0)) : Read<T>(0);
}

template <typename T>
void Problem::Write(int output, const Block<T>& matrix) const {
  CopyTransposed(matrix, OutputRows<T>(output), /*conjugate=*/false);
}

void Problem::Set(int output, int64_t index, Complex value) const {
  if (outputs[output].is_complex) {
    OutputRows<Complex>(output).data[index] = value;
  } else {
    OutputRows<double>(output).data[index] = value.real();
  }
}

template Block<double> Problem::InputRows(int) const;
template Block<Complex> Problem::InputRows(int) const;
template Block<double> Problem::OutputRows(int) const;
template Block<Complex> Problem::OutputRows(int) const;
template Matrix<double> Problem::Read(int) const;
template Matrix<Complex> Problem::Read(int) const;
template Matrix<double> Problem::ReadOperator() const;
template Matrix<Complex> Problem::ReadOperator() const;
template void Problem::Write(int, const Block<double>&) const;
template void Problem::Write(int, const Block<Complex>&) const;

KernelFactory MatrixKernel(const MatrixOp& op) {
  return KernelOf<EachMatrix>(op);
}

absl::Status ExpectSquare(const Extent& matrix) {
  if (matrix.rows == matrix.columns) return absl::OkStatus();
  return InvalidArgument("the matrices must be square, but are ", matrix.rows,
                         " x ", matrix.columns);
}

absl::Status ExpectRows(const Extent& right_side, int64_t rows) {
  if (right_side.rows == rows) return absl::OkStatus();
  return InvalidArgument("the right-hand side must have ", rows,
                         " rows, but has ", right_side.rows);
}

ResultShapes LikeLastInput(const KernelContext& /*context*/,
                           const MatrixOptions& /*options*/,
                           absl::Span<const Extent> inputs) {
  TROUPE_RETURN_IF_ERROR(ExpectSquare(inputs[0]));
  TROUPE_RETURN_IF_ERROR(ExpectRows(inputs.back(), inputs[0].rows));
  return std::vector<Shape>{{inputs.back().rows, inputs.back().columns}};
}

}  // namespace troupe::algebra
