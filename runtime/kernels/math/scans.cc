// Running totals along one axis.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/math/arithmetic.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

// log(exp(x) + exp(y)), without overflow.
struct LogAddExp {
  template <typename T>
  T operator()(T x, T y) const {
    const T larger = Larger()(x, y);
    if (std::isinf(larger)) return larger;
    return larger + std::log1p(std::exp(Smaller()(x, y) - larger));
  }
  template <typename T>
  static constexpr T Identity() {
    return Larger::Identity<T>();
  }
};

template <typename Operation, typename Types>
class Scan final : public Kernel {
 public:
  explicit Scan(KernelSetup& setup)
      : exclusive_(setup.attrs.Bool("exclusive")),
        reverse_(setup.attrs.Bool("reverse")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "axis"));
    TROUPE_ASSIGN_OR_RETURN(const int64_t given,
                            ReadInt(context.input(1), "axis"));
    TROUPE_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, input.rank()));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, input.shape()));
    if (input.size() == 0) return absl::OkStatus();
    const int64_t rows = input.dim(axis);
    const int64_t width = DimProduct(input.shape(), axis + 1, input.rank());
    const int64_t area = rows * width;
    return Dispatch(Types(), input.dtype(), [&]<typename T>() {
      context.device().ParallelFor(
          input.size() / area, 2 * area, [&](int64_t begin, int64_t end) {
            for (int64_t batch = begin; batch < end; ++batch)
              ScanRows(input.data<T>() + batch * area, rows, width,
                       output->data<T>() + batch * area);
          });
      return absl::OkStatus();
    });
  }

 private:
  template <typename T>
  [[gnu::noinline]] void ScanRows(const T* input, int64_t rows, int64_t width,
                                  T* totals) const {
    const int64_t step = reverse_ ? -width : width;
    int64_t row = reverse_ ? (rows - 1) * width : 0;
    if (exclusive_) {
      std::fill_n(totals + row, width, Operation::template Identity<T>());
    } else {
      std::copy_n(input + row, width, totals + row);
    }
    const int64_t lead = exclusive_ ? 0 : step;
    if (width == 1) {
      for (T total = totals[row]; --rows > 0; row += step)
        totals[row + step] = total = Operation()(total, input[row + lead]);
      return;
    }
    for (; --rows > 0; row += step) {
#pragma GCC ivdep
      for (int64_t i = row; i < row + width; ++i)
        totals[i + step] = Operation()(totals[i], input[i + lead]);
    }
  }

  const bool exclusive_;
  const bool reverse_;
};

}  // namespace

void AddScanKernels(KernelRegistry& kernels) {
  kernels.Add("Cumsum", Widened(KernelOf<Scan<Plus, ArithmeticTypes>>(),
                                Widening::kFloatsAndInts));
  kernels.Add("Cumprod", Widened(KernelOf<Scan<Times, ArithmeticTypes>>(),
                                 Widening::kFloatsAndInts));
  kernels.Add("CumulativeLogsumexp",
              Widened(KernelOf<Scan<LogAddExp, FloatTypes>>()));
}

}  // namespace troupe
