// Factorisations and solvers, on each matrix of a batch. All are computed in
// double with one matrix type, since each instantiation is slow to compile.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "Eigen/Cholesky"
#include "Eigen/Householder"
#include "Eigen/LU"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

using Matrix = Eigen::MatrixXd;
using Dims = absl::Span<const int64_t>;

Dims BatchShape(const Tensor& tensor) {
  return Dims(tensor.shape()).first(tensor.rank() - 2);
}
int64_t Rows(const Tensor& tensor) { return tensor.dim(tensor.rank() - 2); }
int64_t Columns(const Tensor& tensor) { return tensor.shape().back(); }

// Tensors are row-major, so in Eigen's order they hold the transposes.
Matrix ReadMatrix(const Tensor& tensor, int64_t index) {
  const int64_t rows = Rows(tensor);
  const int64_t columns = Columns(tensor);
  return Eigen::Map<const Matrix>(
             tensor.data<double>() + index * rows * columns, columns, rows)
      .transpose();
}

void WriteMatrix(const Matrix& matrix, int64_t index, Tensor& tensor) {
  Eigen::Map<Matrix>(tensor.data<double>() + index * matrix.size(),
                     matrix.cols(), matrix.rows()) = matrix.transpose();
}

// Which matrix of `tensor` belongs at each place of the stretched `batch`.
absl::StatusOr<Tensor> MatrixIndices(const KernelContext& context,
                                     const Tensor& tensor, Dims batch) {
  TROUPE_ASSIGN_OR_RETURN(Tensor own,
                          context.Allocate(DType::kInt64, BatchShape(tensor)));
  for (int64_t i = 0; i < own.size(); ++i) own.data<int64_t>()[i] = i;
  TROUPE_ASSIGN_OR_RETURN(Tensor stretched,
                          context.Allocate(DType::kInt64, batch));
  BroadcastReader(own, own.shape(), batch)
      .Copy(0, stretched.size(), stretched.raw());
  return stretched;
}

// Runs Solve on each set of matrices. Batch axes broadcast, unless ResultShapes
// refuses that.
class MatrixKernel : public Kernel {
 public:
  explicit MatrixKernel(KernelSetup& setup)
      : adjoint_(setup.attrs.Bool("adjoint")) {
    if (!IsFloating(setup.input_types[0]))
      setup.Fail(UnsupportedType(setup.input_types[0]));
  }

  absl::Status Compute(KernelContext& context) final {
    std::vector<Tensor> inputs(context.num_inputs());
    Shape batch;
    for (int i = 0; i < context.num_inputs(); ++i) {
      TROUPE_RETURN_IF_ERROR(
          ExpectRankAtLeast(context.input(i), 2, "each input"));
      TROUPE_ASSIGN_OR_RETURN(
          inputs[i], Converted(context, context.input(i), DType::kDouble));
      TROUPE_ASSIGN_OR_RETURN(batch,
                              BroadcastShapes(batch, BatchShape(inputs[i])));
    }
    TROUPE_ASSIGN_OR_RETURN(std::vector<Shape> shapes, ResultShapes(inputs));
    std::vector<Tensor> results(shapes.size());
    bool has_elements = false;
    for (size_t i = 0; i < shapes.size(); ++i) {
      shapes[i].insert(shapes[i].begin(), batch.begin(), batch.end());
      TROUPE_ASSIGN_OR_RETURN(results[i],
                              context.Allocate(DType::kDouble, shapes[i]));
      has_elements |= results[i].size() > 0;
    }
    if (has_elements)
      TROUPE_RETURN_IF_ERROR(SolveEach(context, batch, inputs, results));
    for (int i = 0; i < context.num_outputs(); ++i)
      TROUPE_RETURN_IF_ERROR(SetConvertedOutput(context, i, results[i]));
    return absl::OkStatus();
  }

 protected:
  using Matrices = std::vector<Matrix>;
  using Shapes = absl::StatusOr<std::vector<Shape>>;

  // Each output's shape, without the batch axes. By default the first input is
  // square, and the one output is shaped like the last input.
  virtual Shapes ResultShapes(const std::vector<Tensor>& inputs) const {
    TROUPE_RETURN_IF_ERROR(ExpectSquare(inputs.front()));
    const Tensor& last = inputs.back();
    if (Rows(last) != Rows(inputs.front())) {
      return InvalidArgument(
          "the matrix and the right-hand side must have as many rows, but have "
          "shapes ",
          inputs.front().shape(), " and ", last.shape());
    }
    return std::vector<Shape>{{Rows(last), Columns(last)}};
  }

  // May overwrite `inputs`. With the attribute `adjoint`, the first comes
  // transposed. A scalar result is a 1 x 1 matrix.
  virtual absl::Status Solve(Matrices& inputs, Matrices& results) const = 0;

  static absl::Status ExpectSquare(const Tensor& tensor) {
    if (Rows(tensor) == Columns(tensor)) return absl::OkStatus();
    return InvalidArgument("the matrices must be square, but have shape ",
                           tensor.shape());
  }

 private:
  absl::Status SolveEach(const KernelContext& context, Dims batch,
                         const std::vector<Tensor>& inputs,
                         std::vector<Tensor>& outputs) const {
    std::vector<Tensor> indices(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(indices[i],
                              MatrixIndices(context, inputs[i], batch));
    }
    Matrices operands(inputs.size());
    Matrices results(outputs.size());
    for (int64_t item = 0; item < indices[0].size(); ++item) {
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
      for (size_t i = 0; i < inputs.size(); ++i)
        operands[i] = ReadMatrix(inputs[i], indices[i].data<int64_t>()[item]);
      if (adjoint_) operands[0] = Matrix(operands[0].transpose());
      TROUPE_RETURN_IF_ERROR(Solve(operands, results));
      for (size_t i = 0; i < outputs.size(); ++i)
        WriteMatrix(results[i], item, outputs[i]);
    }
    return absl::OkStatus();
  }

  const bool adjoint_;
};

// MatrixSolve, or with no right-hand side MatrixInverse.
class GeneralSolve final : public MatrixKernel {
 public:
  using MatrixKernel::MatrixKernel;

 private:
  Shapes ResultShapes(const std::vector<Tensor>& inputs) const override {
    if (BatchShape(inputs.front()) != BatchShape(inputs.back())) {
      return InvalidArgument(
          "the batch axes must be the same, but the shapes are ",
          inputs.front().shape(), " and ", inputs.back().shape());
    }
    return MatrixKernel::ResultShapes(inputs);
  }

  absl::Status Solve(Matrices& inputs, Matrices& results) const override {
    const Eigen::PartialPivLU<Matrix> factors(inputs.front());
    for (Eigen::Index i = 0; i < factors.rows(); ++i) {
      if (factors.matrixLU()(i, i) == 0)
        return InvalidArgument("the matrix is not invertible");
    }
    if (inputs.size() == 1) inputs.back().setIdentity();
    results[0] = factors.solve(inputs.back());
    return absl::OkStatus();
  }
};

class TriangularSolve final : public MatrixKernel {
 public:
  explicit TriangularSolve(KernelSetup& setup)
      : MatrixKernel(setup),
        lower_(setup.attrs.Bool("lower") != setup.attrs.Bool("adjoint")) {}

 private:
  absl::Status Solve(Matrices& inputs, Matrices& results) const override {
    const Matrix& matrix = inputs[0];
    results[0].swap(inputs[1]);
    if (lower_) {
      matrix.triangularView<Eigen::Lower>().solveInPlace(results[0]);
    } else {
      matrix.triangularView<Eigen::Upper>().solveInPlace(results[0]);
    }
    return absl::OkStatus();
  }

  const bool lower_;  // After any transposition.
};

class Determinant final : public MatrixKernel {
 public:
  // With `as_logarithm`, gives the sign and the logarithm of the magnitude.
  Determinant(KernelSetup& setup, bool as_logarithm)
      : MatrixKernel(setup), as_logarithm_(as_logarithm) {}

 private:
  Shapes ResultShapes(const std::vector<Tensor>& inputs) const override {
    TROUPE_RETURN_IF_ERROR(ExpectSquare(inputs[0]));
    return std::vector<Shape>(as_logarithm_ ? 2 : 1);
  }

  absl::Status Solve(Matrices& inputs, Matrices& results) const override {
    double sign = 1;
    double logarithm = 0;
    if (inputs[0].size() > 0) {
      const Eigen::PartialPivLU<Matrix> factors(inputs[0]);
      sign = static_cast<double>(factors.permutationP().determinant());
      for (Eigen::Index i = 0; i < factors.rows(); ++i) {
        const double pivot = factors.matrixLU()(i, i);
        sign *= (pivot > 0) - (pivot < 0);
        logarithm += std::log(std::abs(pivot));
      }
    }
    results[0].setConstant(1, 1,
                           as_logarithm_ ? sign : sign * std::exp(logarithm));
    if (as_logarithm_) results[1].setConstant(1, 1, logarithm);
    return absl::OkStatus();
  }

  const bool as_logarithm_;
};

// A matrix that is not positive definite gives NaN.
class Cholesky final : public MatrixKernel {
 public:
  using MatrixKernel::MatrixKernel;

 private:
  absl::Status Solve(Matrices& inputs, Matrices& results) const override {
    const Eigen::LLT<Matrix> factors(inputs[0]);
    results[0] = factors.matrixLLT();
    if (factors.info() != Eigen::Success)
      results[0].setConstant(std::numeric_limits<double>::quiet_NaN());
    results[0].triangularView<Eigen::StrictlyUpper>().setZero();
    return absl::OkStatus();
  }
};

// Applies Householder reflections one by one: Eigen's blocked HouseholderQR
// is slow to compile.
class Qr final : public MatrixKernel {
 public:
  explicit Qr(KernelSetup& setup)
      : MatrixKernel(setup), full_(setup.attrs.Bool("full_matrices")) {}

 private:
  int64_t InnerSize(int64_t rows, int64_t columns) const {
    return full_ ? rows : std::min(rows, columns);
  }

  Shapes ResultShapes(const std::vector<Tensor>& inputs) const override {
    const int64_t rows = Rows(inputs[0]);
    const int64_t columns = Columns(inputs[0]);
    const int64_t inner = InnerSize(rows, columns);
    return std::vector<Shape>{{rows, inner}, {inner, columns}};
  }

  absl::Status Solve(Matrices& inputs, Matrices& results) const override {
    Matrix& factors = inputs[0];  // R, with the reflections below its diagonal.
    const int64_t rows = factors.rows();
    const int64_t inner = InnerSize(rows, factors.cols());
    Eigen::VectorXd scales(std::min(rows, factors.cols()));
    Eigen::VectorXd workspace(std::max(rows, factors.cols()));
    const auto reflect = [&](int64_t k, Matrix& target, int64_t first_column) {
      target.bottomRightCorner(rows - k, target.cols() - first_column)
          .applyHouseholderOnTheLeft(factors.col(k).tail(rows - k - 1),
                                     scales[k], workspace.data());
    };
    for (int64_t k = 0; k < scales.size(); ++k) {
      double diagonal = 0;
      factors.col(k).tail(rows - k).makeHouseholderInPlace(scales[k], diagonal);
      factors(k, k) = diagonal;
      reflect(k, factors, k + 1);
    }
    results[0].setIdentity(rows, inner);
    for (int64_t k = scales.size() - 1; k >= 0; --k) reflect(k, results[0], k);
    results[1] = factors.topRows(inner).triangularView<Eigen::Upper>();
    return absl::OkStatus();
  }

  const bool full_;
};

}  // namespace

void AddLinearAlgebraKernels(KernelRegistry& kernels) {
  kernels.Add("MatrixInverse", KernelOf<GeneralSolve>());
  kernels.Add("MatrixSolve", KernelOf<GeneralSolve>());
  kernels.Add("MatrixTriangularSolve", KernelOf<TriangularSolve>());
  kernels.Add("MatrixDeterminant", KernelOf<Determinant>(false));
  kernels.Add("LogMatrixDeterminant", KernelOf<Determinant>(true));
  kernels.Add("Cholesky", KernelOf<Cholesky>());
  kernels.Add("Qr", KernelOf<Qr>());
}

}  // namespace troupe
