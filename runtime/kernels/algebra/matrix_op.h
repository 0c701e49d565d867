// One kernel serves every op that works on each matrix of a batch. It sees to
// shapes, types, memory and threads, and an op supplies only its arithmetic.
#ifndef TROUPE_RUNTIME_KERNELS_ALGEBRA_MATRIX_OP_H_
#define TROUPE_RUNTIME_KERNELS_ALGEBRA_MATRIX_OP_H_

#include <vector>

#include "runtime/device/kernel_registry.h"
#include "runtime/kernels/algebra/matrix.h"

namespace troupe::algebra {

// The attributes of these ops. One that an op lacks is false.
struct MatrixOptions {
  bool adjoint;
  bool lower;
  bool full_matrices;
  bool with_vectors;  // compute_uv or compute_v
  bool fast;
  bool partial_pivoting;
  bool perturb_singular;
};

// The matrices at one place of a batch. An output with fewer than two axes of
// its own is a matrix of one row.
struct Problem {
  // Views of the tensors' own memory, in which their rows are columns. That of
  // an input must not be changed.
  template <typename T>
  Block<T> InputRows(int input) const;
  template <typename T>
  Block<T> OutputRows(int output) const;

  template <typename T>
  Matrix<T> Read(int input) const;
  // Input 0, or its adjoint if the options say so.
  template <typename T>
  Matrix<T> ReadOperator() const;
  template <typename T>
  void Write(int output, const Block<T>& matrix) const;
  // Sets an output's element, in the order of its tensor. An output that is not
  // complex takes the real part.
  void Set(int output, int64_t index, Complex value) const;

  struct Place {
    char* data;
    int64_t rows;
    int64_t columns;
    bool is_complex;
  };

  const KernelContext& context;
  const MatrixOptions& options;
  Work work;
  absl::Span<const Place> inputs;
  absl::Span<const Place> outputs;
};

// The sizes of an input's matrices.
struct Extent {
  int64_t rows;
  int64_t columns;
};

// Each output's shape without the batch axes. Outputs after those are unused,
// and become scalars.
using ResultShapes = absl::StatusOr<std::vector<Shape>>;

struct MatrixOp {
  ResultShapes (*shapes)(const KernelContext& context,
                         const MatrixOptions& options,
                         absl::Span<const Extent> inputs);
  // Not called if no output has elements. Null for a type that is refused.
  absl::Status (*real)(const Problem& problem);
  absl::Status (*complex)(const Problem& problem);
  // At most this many times the memory of its matrices is needed beside them.
  int copies = 3;
  bool broadcasts = false;  // Otherwise all inputs have the same batch axes.
  int other_inputs = 0;     // That many at the end are not matrices.
};

KernelFactory MatrixKernel(const MatrixOp& op);

absl::Status ExpectSquare(const Extent& matrix);
absl::Status ExpectRows(const Extent& right_side, int64_t rows);

// For a square matrix, and perhaps a right-hand side. The one output has the
// shape of the last input.
ResultShapes LikeLastInput(const KernelContext& context,
                           const MatrixOptions& options,
                           absl::Span<const Extent> inputs);

}  // namespace troupe::algebra

#endif  // TROUPE_RUNTIME_KERNELS_ALGEBRA_MATRIX_OP_H_
