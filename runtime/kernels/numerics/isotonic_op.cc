// The falling sequence that is nearest to each row, by pooling adjacent
// violators.
#include <algorithm>

#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/numerics/numerics_kernels.h"

namespace troupe {
namespace {

// Until the end, the pools lie at the start of the outputs: each one's sum in
// `fitted`, and its size in `pool_of`.
void FitFalling(const double* row, int64_t length, double* fitted,
                int32_t* pool_of) {
  int32_t pools = 0;
  for (int64_t i = 0; i < length; ++i) {
    double sum = row[i];
    int32_t size = 1;
    for (; pools > 0 && fitted[pools - 1] / pool_of[pools - 1] < sum / size;
         --pools) {
      sum += fitted[pools - 1];
      size += pool_of[pools - 1];
    }
    fitted[pools] = sum;
    pool_of[pools++] = size;
  }
  while (pools-- > 0) {
    const int32_t size = pool_of[pools];
    length -= size;
    std::fill_n(fitted + length, size, fitted[pools] / size);
    std::fill_n(pool_of + length, size, pools);
  }
}

absl::Status IsotonicRegression(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor input,
                          Converted(context, context.input(0), DType::kDouble));
  const int64_t length = input.rank() == 0 ? 1 : input.shape().back();
  if (!std::in_range<int32_t>(length))
    return InvalidArgument("rows of ", length, " are too long for int32");
  TROUPE_ASSIGN_OR_RETURN(Tensor fitted,
                          context.Allocate(DType::kDouble, input.shape()));
  TROUPE_ASSIGN_OR_RETURN(Tensor * pools,
                          context.AllocateOutput(1, input.shape()));
  context.device().ParallelFor(
      length == 0 ? 0 : input.size() / length, 30 * length,
      [&](int64_t begin, int64_t end) {
        for (int64_t at = begin * length; at < end * length; at += length) {
          FitFalling(input.data<double>() + at, length,
                     fitted.data<double>() + at, pools->data<int32_t>() + at);
        }
      });
  return SetConvertedOutput(context, 0, fitted);
}

}  // namespace

void AddIsotonicKernels(KernelRegistry& kernels) {
  kernels.Add("IsotonicRegression", [](KernelSetup& setup) {
    const DType input = setup.input_types[0];
    if (!IsFloating(input) && !IsInteger(input))
      setup.Fail(UnsupportedType(input));
    if (!IsFloating(setup.output_types[0]))
      setup.Fail(UnsupportedType(setup.output_types[0]));
    return KernelOf(IsotonicRegression)(setup);
  });
}

}  // namespace troupe
