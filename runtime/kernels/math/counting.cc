// Ops that count how often each value occurs.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/math/arithmetic.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

// How values are divided into rows, each of which has its own bins.
enum class RowKind { kNone, kOfMatrix, kRagged, kSparse };

class Bincount final : public Kernel {
 public:
  Bincount(KernelSetup& setup, RowKind rows)
      : rows_(rows), binary_(setup.attrs.Bool("binary_output")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor values,
        Converted(context, context.input(rows_ >= RowKind::kRagged ? 1 : 0),
                  DType::kInt64));
    const Tensor& size = context.input(context.num_inputs() - 2);
    const Tensor& weights = context.input(context.num_inputs() - 1);
    TROUPE_RETURN_IF_ERROR(ExpectRank(size, 0, "size"));
    TROUPE_ASSIGN_OR_RETURN(const int64_t bins, ReadInt(size, "size"));
    if (bins < 0)
      return InvalidArgument("size must not be negative, but is ", bins);
    if (weights.size() > 0)
      TROUPE_RETURN_IF_ERROR(ExpectShape(weights, values.shape(), "weights"));
    TROUPE_ASSIGN_OR_RETURN(Shape shape, ShapeOfRows(context, values));
    const bool has_rows = !shape.empty();
    shape.push_back(bins);
    TROUPE_ASSIGN_OR_RETURN(Tensor * counts, context.AllocateOutput(0, shape));
    SetZero(*counts);
    return Dispatch(NumberTypes(), counts->dtype(), [&]<typename T>() {
      for (int64_t i = 0; i < values.size(); ++i) {
        const int64_t bin = values.data<int64_t>()[i];
        if (bin < 0)
          return InvalidArgument("cannot count the negative value ", bin);
        const int64_t row = has_rows ? RowOf(context.input(0), i) : 0;
        if (has_rows && (row < 0 || row >= shape[0]))
          return InvalidArgument("value ", i, " lies outside the ", shape[0],
                                 " rows");
        if (bin >= bins) continue;
        T& count = counts->data<T>()[row * bins + bin];
        count = binary_
                    ? T{1}
                    : Plus()(count,
                             weights.size() > 0 ? weights.data<T>()[i] : T{1});
      }
      return absl::OkStatus();
    });
  }

 private:
  // The number of rows, or no dimension at all.
  absl::StatusOr<Shape> ShapeOfRows(const KernelContext& context,
                                    const Tensor& values) const {
    const Tensor& layout = context.input(0);
    if (rows_ == RowKind::kRagged) {
      const auto splits = layout.flat<int64_t>();
      if (splits.empty() || splits.front() != 0 ||
          splits.back() != values.size() ||
          !std::is_sorted(splits.begin(), splits.end()))
        return InvalidArgument("splits must rise from 0 to ", values.size());
      return Shape{layout.size() - 1};
    }
    Shape shape = rows_ == RowKind::kOfMatrix ? values.shape() : Shape();
    if (rows_ == RowKind::kSparse) {
      TROUPE_ASSIGN_OR_RETURN(shape,
                              ReadIntVector(context.input(2), "dense_shape"));
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(layout, {values.size(), std::ssize(shape)}, "indices"));
    }
    if (shape.size() > 2)
      return InvalidArgument("input must have rank 2 or less, but has shape ",
                             shape);
    return shape.size() == 2 ? Shape{shape[0]} : Shape();
  }

  int64_t RowOf(const Tensor& layout, int64_t value) const {
    if (rows_ == RowKind::kOfMatrix) return value / layout.dim(1);
    const int64_t* numbers = layout.data<int64_t>();
    if (rows_ == RowKind::kSparse) return numbers[2 * value];
    return std::upper_bound(numbers, numbers + layout.size(), value) - numbers -
           1;
  }

  const RowKind rows_;
  const bool binary_;
};

absl::Status HistogramFixedWidth(KernelContext& context) {
  const Tensor& values = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(1), {2}, "value_range"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "nbins"));
  const int64_t bins = context.input(2).scalar<int32_t>();
  if (bins <= 0)
    return InvalidArgument("nbins must be positive, but is ", bins);
  TROUPE_ASSIGN_OR_RETURN(Tensor counts,
                          context.Allocate(DType::kInt64, {bins}));
  SetZero(counts);
  return Dispatch(NumberTypes(), values.dtype(), [&]<typename T>() {
    const T low = context.input(1).data<T>()[0];
    const T high = context.input(1).data<T>()[1];
    if (!(low < high))
      return InvalidArgument("value_range must rise, but goes from ", low,
                             " to ", high);
    const double width =
        static_cast<double>(high) / bins - static_cast<double>(low) / bins;
    for (const T value : values.flat<T>()) {
      if (value != value) return InvalidArgument("values must not hold NaN");
      // Floats are subtracted as floats, which decides those on a bin's edge.
      using Difference = std::conditional_t<std::is_integral_v<T>, double, T>;
      const double bin = (static_cast<Difference>(std::max(value, low)) -
                          static_cast<Difference>(low)) /
                         width;
      ++counts
            .data<int64_t>()[bin >= 0 && bin < bins ? static_cast<int64_t>(bin)
                                                    : bins - 1];
    }
    return SetIntVectorOutput(context, 0, counts.flat<int64_t>());
  });
}

}  // namespace

void AddCountingKernels(KernelRegistry& kernels) {
  const auto add = [&](const char* op, RowKind rows) {
    kernels.Add(op,
                Widened(KernelOf<Bincount>(rows), Widening::kFloatsAndInts));
  };
  add("Bincount", RowKind::kNone);
  add("DenseBincount", RowKind::kOfMatrix);
  add("RaggedBincount", RowKind::kRagged);
  add("SparseBincount", RowKind::kSparse);
  kernels.Add("HistogramFixedWidth",
              Widened(HistogramFixedWidth, Widening::kFloatsAndInts));
}

}  // namespace troupe
