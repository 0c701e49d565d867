// Ops on the diagonals of matrices. Diagonal 0 is the main one; those above it
// are positive.
#include <algorithm>
#include <string>

#include "runtime/kernels/array/array_kernels.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"

namespace troupe {
namespace {

absl::Status Diag(KernelContext& context) {
  const Tensor& diagonal = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(diagonal, 1, "diagonal"));
  Shape shape = diagonal.shape();
  AppendDims(diagonal.shape(), 0, diagonal.rank(), shape);
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
  SetZero(*output);
  return CopyStrided(context.device(), {diagonal.size()}, diagonal, {{1}},
                     *output, {{diagonal.size() + 1}});
}

absl::Status DiagPart(KernelContext& context) {
  const Tensor& input = context.input(0);
  Shape half;
  AppendDims(input.shape(), 0, input.rank() / 2, half);
  Shape whole = half;
  AppendDims(half, 0, input.rank() / 2, whole);
  TROUPE_RETURN_IF_ERROR(ExpectShape(input, whole, "input"));
  const int64_t size = NumElements(half);
  return SetOutputToBox(context, 0, half, {size}, input, {{size + 1}});
}

// Diagonals `low` to `high`. They are packed as the rows of a matrix, highest
// first, or as a vector if there is one.
struct Band {
  int64_t count() const { return high - low + 1; }

  int64_t low = 0;
  int64_t high = 0;
};

// Reads the input `k`, which the first version of each op does not have.
absl::StatusOr<Band> ReadBand(const KernelContext& context, int input) {
  if (input >= context.num_inputs()) return Band();
  const Tensor& k = context.input(input);
  if (k.rank() > 1 || k.size() < 1 || k.size() > 2 ||
      k.scalar<int32_t>() > k.flat<int32_t>().back()) {
    return InvalidArgument(
        "k must be one diagonal, or a lower and an upper one");
  }
  return Band{k.scalar<int32_t>(), k.flat<int32_t>().back()};
}

// The shape in which a band of `matrices` is packed.
absl::StatusOr<Shape> PackedShape(const Tensor& matrices, Band band) {
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(matrices, 2, "input"));
  const int64_t rows = matrices.dim(matrices.rank() - 2);
  const int64_t columns = matrices.shape().back();
  for (int64_t k : {band.low, band.high}) {
    if (k != 0 && (k <= -rows || k >= columns)) {
      return InvalidArgument("shape ", matrices.shape(), " has no diagonal ",
                             k);
    }
  }
  Shape shape;
  AppendDims(matrices.shape(), 0, matrices.rank() - 2, shape);
  if (band.count() > 1) shape.push_back(band.count());
  shape.push_back(std::min(rows + std::min<int64_t>(band.high, 0),
                           columns - std::max<int64_t>(band.low, 0)));
  return shape;
}

// Fills `output` with a scalar input, or with zeros if the op does not have it.
absl::Status FillPadding(const KernelContext& context, int input,
                         Tensor& output) {
  if (input >= context.num_inputs()) {
    SetZero(output);
    return absl::OkStatus();
  }
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(input), 0, "padding_value"));
  return FillWith(context.device(), context.input(input), output);
}

class BandKernel : public Kernel {
 public:
  explicit BandKernel(KernelSetup& setup) {
    const std::string align = setup.attrs.String("align");
    upper_at_right_ = align == "RIGHT_LEFT" || align == "RIGHT_RIGHT";
    lower_at_right_ = align == "LEFT_RIGHT" || align == "RIGHT_RIGHT";
    if (!upper_at_right_ && !lower_at_right_ && !align.empty() &&
        align != "LEFT_LEFT") {
      setup.Fail(InvalidArgument("align '", align, "' is not an alignment"));
    }
  }

 protected:
  enum class Direction { kPack, kUnpack };

  absl::Status CopyBand(const KernelContext& context, Band band,
                        Direction direction, const Tensor& from,
                        Tensor& to) const {
    if (from.size() == 0 || to.size() == 0) return absl::OkStatus();
    const bool packs = direction == Direction::kPack;
    const Tensor& matrices = packs ? from : to;
    const int64_t width = (packs ? to : from).shape().back();
    const int64_t rows = matrices.dim(matrices.rank() - 2);
    const int64_t columns = matrices.shape().back();
    const int64_t batch = matrices.size() / (rows * columns);
    for (int64_t k = band.low; k <= band.high; ++k) {
      const int64_t row = std::max<int64_t>(-k, 0);
      const int64_t column = std::max<int64_t>(k, 0);
      const int64_t length = std::min(rows - row, columns - column);
      if (length <= 0) continue;
      const bool at_right = k > 0 ? upper_at_right_ : lower_at_right_;
      const Layout packed{
          {band.count() * width, 1},
          (band.high - k) * width + (at_right ? width - length : 0)};
      const Layout spread{{rows * columns, columns + 1},
                          row * columns + column};
      TROUPE_RETURN_IF_ERROR(CopyStrided(context.device(), {batch, length},
                                         from, packs ? spread : packed, to,
                                         packs ? packed : spread));
    }
    return absl::OkStatus();
  }

 private:
  // Where a diagonal that is shorter than its packed row lies in it.
  bool upper_at_right_;
  bool lower_at_right_;
};

class MatrixDiagKernel : public BandKernel {
 public:
  using BandKernel::BandKernel;

  absl::Status Compute(KernelContext& context) override {
    const Tensor& packed = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Band band, ReadBand(context, 1));
    const int batch_rank = packed.rank() - (band.count() > 1 ? 2 : 1);
    if (batch_rank < 0 ||
        (band.count() > 1 && packed.dim(batch_rank) != band.count())) {
      return InvalidArgument("shape ", packed.shape(), " does not hold ",
                             band.count(), " diagonals");
    }
    Shape shape;
    AppendDims(packed.shape(), 0, batch_rank, shape);
    TROUPE_RETURN_IF_ERROR(AppendMatrixShape(context, band, shape));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    TROUPE_RETURN_IF_ERROR(FillPadding(context, 4, *output));
    return CopyBand(context, band, Direction::kUnpack, packed, *output);
  }

 private:
  static absl::Status AppendMatrixShape(const KernelContext& context, Band band,
                                        Shape& shape) {
    int64_t rows = -1;
    int64_t columns = -1;
    if (context.num_inputs() > 1) {
      TROUPE_ASSIGN_OR_RETURN(rows, ReadInt(context.input(2), "num_rows"));
      TROUPE_ASSIGN_OR_RETURN(columns, ReadInt(context.input(3), "num_cols"));
    }
    const int64_t length = context.input(0).shape().back();
    const int64_t least_rows =
        SizeSum({length, std::max<int64_t>(-band.high, 0)});
    const int64_t least_columns =
        SizeSum({length, std::max<int64_t>(band.low, 0)});
    if (rows == -1 && columns == -1) {
      rows = columns = std::max(least_rows, least_columns);
    }
    if (rows == -1) rows = least_rows;
    if (columns == -1) columns = least_columns;
    if (rows < least_rows || columns < least_columns ||
        (rows != least_rows && columns != least_columns)) {
      return InvalidArgument("diagonals of length ", length,
                             " do not suit a matrix of ", rows, " by ",
                             columns);
    }
    shape.push_back(rows);
    shape.push_back(columns);
    return absl::OkStatus();
  }
};

class MatrixDiagPartKernel : public BandKernel {
 public:
  using BandKernel::BandKernel;

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Band band, ReadBand(context, 1));
    TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                            PackedShape(context.input(0), band));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    TROUPE_RETURN_IF_ERROR(FillPadding(context, 2, *output));
    return CopyBand(context, band, Direction::kPack, context.input(0), *output);
  }
};

class MatrixSetDiagKernel : public BandKernel {
 public:
  using BandKernel::BandKernel;

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Band band, ReadBand(context, 2));
    TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                            PackedShape(context.input(0), band));
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(1), shape, "diagonal"));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            SetOutputToWritableInput(context, 0));
    return CopyBand(context, band, Direction::kUnpack, context.input(1),
                    *output);
  }
};

absl::Status MatrixBandPart(KernelContext& context) {
  const Tensor& input = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(input, 2, "input"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t below,
                          ReadInt(context.input(1), "num_lower"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t above,
                          ReadInt(context.input(2), "num_upper"));
  const int64_t rows = input.dim(input.rank() - 2);
  const int64_t columns = input.shape().back();
  if (below > rows || above > columns) {
    return InvalidArgument("a band of ", below, " lower and ", above,
                           " upper diagonals is too wide for shape ",
                           input.shape());
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(0, input.shape()));
  SetZero(*output);
  const size_t element_size = ElementSize(input.dtype());
  for (int64_t line = 0; line * columns < input.size(); ++line) {
    const int64_t row = line % rows;
    const int64_t begin = below < 0 ? 0 : std::max<int64_t>(row - below, 0);
    const int64_t end =
        above < 0 ? columns : std::min(row + above + 1, columns);
    if (begin >= end) continue;
    const size_t offset = (line * columns + begin) * element_size;
    CopyElements(input.dtype(), input.raw() + offset, output->raw() + offset,
                 end - begin);
  }
  return absl::OkStatus();
}

}  // namespace

void AddDiagonalKernels(KernelRegistry& kernels) {
  kernels.Add("Diag", Diag);
  kernels.Add("DiagPart", DiagPart);
  kernels.Add("MatrixBandPart", MatrixBandPart);
  for (const std::string version : {"", "V2", "V3"}) {
    kernels.Add("MatrixDiag" + version, KernelOf<MatrixDiagKernel>());
    kernels.Add("MatrixDiagPart" + version, KernelOf<MatrixDiagPartKernel>());
    kernels.Add("MatrixSetDiag" + version, KernelOf<MatrixSetDiagKernel>());
  }
}

}  // namespace troupe
