// Ops that count how often each value occurs.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/math/arithmetic.h"
#include "runtime/kernels/math/converted.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

class Bincount final : public Kernel {
 public:
  // With `by_row`, each row of a matrix has its own bins.
  Bincount(KernelSetup& setup, bool by_row)
      : by_row_(by_row), binary_(setup.attrs.Bool("binary_output")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor values,
        Converted(context, context.input(0), DType::kInt64));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "size"));
    TROUPE_ASSIGN_OR_RETURN(const int64_t bins,
                            ReadInt(context.input(1), "size"));
    const Tensor& weights = context.input(2);
    if (bins < 0)
      return InvalidArgument("size must not be negative, but is ", bins);
    if (weights.size() > 0)
      TROUPE_RETURN_IF_ERROR(ExpectShape(weights, values.shape(), "weights"));
    if (by_row_ && values.rank() > 2)
      return InvalidArgument("input must have rank 2 or less, but has shape ",
                             values.shape());
    const bool has_rows = by_row_ && values.rank() == 2;
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * counts,
        context.AllocateOutput(
            0, has_rows ? Shape{values.dim(0), bins} : Shape{bins}));
    SetZero(*counts);
    return Dispatch(NumberTypes(), counts->dtype(), [&]<typename T>() {
      for (int64_t i = 0; i < values.size(); ++i) {
        const int64_t bin = values.data<int64_t>()[i];
        if (bin < 0)
          return InvalidArgument("cannot count the negative value ", bin);
        if (bin >= bins) continue;
        T& count =
            counts->data<T>()[has_rows ? i / values.dim(1) * bins + bin : bin];
        count = binary_
                    ? T{1}
                    : Plus()(count,
                             weights.size() > 0 ? weights.data<T>()[i] : T{1});
      }
      return absl::OkStatus();
    });
  }

 private:
  const bool by_row_;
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
  kernels.Add("Bincount",
              Widened(KernelOf<Bincount>(false), Widening::kFloatsAndInts));
  kernels.Add("DenseBincount",
              Widened(KernelOf<Bincount>(true), Widening::kFloatsAndInts));
  kernels.Add("HistogramFixedWidth",
              Widened(HistogramFixedWidth, Widening::kFloatsAndInts));
}

}  // namespace troupe
