// The bands and main diagonals of matrices, as in masks and identities.
#include <algorithm>

#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

// How far above the main diagonal each element of a matrix is.
Value Offsets(Builder& builder, int64_t rows, int64_t columns) {
  const TensorType places = {DType::kInt64, {rows, columns}};
  return Iota(builder, places, 1) - Iota(builder, places, 0);
}

absl::Status BandPart(OpContext& op) {
  const Value x = op.In(0);
  TROUPE_ASSIGN_OR_RETURN(const int64_t below, op.Int(1));
  TROUPE_ASSIGN_OR_RETURN(const int64_t above, op.Int(2));
  const int64_t rows = x.dim(x.rank() - 2);
  const int64_t columns = x.dim(x.rank() - 1);
  TROUPE_REQUIRE(x.rank() >= 2 && below <= rows && above <= columns);
  Builder& builder = op.builder();
  const Value offsets = Offsets(builder, rows, columns);
  const Value inside =
      (offsets >= builder.Integer(DType::kInt64, below < 0 ? -rows : -below)) &
      (offsets <= builder.Integer(DType::kInt64, above < 0 ? columns : above));
  return op.Give(Select(inside, x, Number(x, 0)));
}

// The later versions of the ops also take other diagonals, and a padding.
absl::Status RequireMainDiagonal(const OpContext& op) {
  if (op.num_inputs() == 1) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(const int64_t offset, op.Int(1));
  TROUPE_REQUIRE(offset == 0 && op.In(op.num_inputs() - 1).rank() == 0);
  return absl::OkStatus();
}

absl::Status FromDiagonal(OpContext& op) {
  TROUPE_RETURN_IF_ERROR(RequireMainDiagonal(op));
  const Value diagonal = op.In(0);
  TROUPE_REQUIRE(diagonal.rank() > 0);
  const int64_t side = diagonal.shape().back();
  Value padding = Number(diagonal, 0);
  if (op.num_inputs() > 1) {
    for (const int input : {2, 3}) {
      TROUPE_ASSIGN_OR_RETURN(const int64_t given, op.Int(input));
      TROUPE_REQUIRE(given == -1 || given == side);
    }
    padding = op.In(4);
  }
  Shape column = diagonal.shape();
  column.push_back(1);
  return op.Give(Select(IsZero(Offsets(op.builder(), side, side)),
                        Reshape(diagonal, column), padding));
}

absl::Status Diagonal(OpContext& op) {
  TROUPE_RETURN_IF_ERROR(RequireMainDiagonal(op));
  const Value x = op.In(0);
  TROUPE_REQUIRE(x.rank() >= 2 && x.size() > 0);
  const int last = x.rank() - 2;
  const int64_t columns = x.dim(last + 1);
  const int64_t length = std::min(x.dim(last), columns);
  Shape end = x.shape();
  end.pop_back();
  end[last] *= columns;
  const Value flat = Reshape(x, end);
  Shape steps(end.size(), 1);
  steps[last] = columns + 1;
  end[last] = (length - 1) * steps[last] + 1;
  return op.Give(Slice(flat, Shape(end.size(), 0), end, steps));
}

}  // namespace

void AddMatrixRules(Rules& rules) {
  rules.Add("MatrixBandPart", {BandPart});
  rules.Add("MatrixDiag MatrixDiagV2 MatrixDiagV3", {FromDiagonal});
  rules.Add("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", {Diagonal});
}

}  // namespace troupe::hlo
