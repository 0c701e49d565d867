#include "runtime/kernels/state/accumulate.h"

#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe {
namespace {

// Complex numbers are added as their parts, and signed integers as unsigned.
DType LaneType(DType dtype) {
  switch (dtype) {
    case DType::kComplex64:
      return DType::kFloat;
    case DType::kComplex128:
      return DType::kDouble;
    case DType::kInt8:
      return DType::kUint8;
    case DType::kInt16:
      return DType::kUint16;
    case DType::kInt32:
      return DType::kUint32;
    case DType::kInt64:
      return DType::kUint64;
    default:
      return dtype;
  }
}

template <typename T>
void AccumulateLanes(Direction direction, const T* delta, T* total,
                     int64_t count) {
  const T sign = direction == Direction::kAdd ? T{1} : static_cast<T>(-1);
  using Product = decltype(T{} * 1U);  // Not int, which could overflow.
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    total[i] = static_cast<T>(total[i] + Product{sign} * delta[i]);
  }
}

}  // namespace

absl::Status Accumulate(const KernelContext& context, Direction direction,
                        const Tensor& delta, Tensor& total) {
  if (delta.shape() != total.shape()) {
    return InvalidArgument("cannot update a value of shape ", total.shape(),
                           " by one of shape ", delta.shape());
  }
  if (total.dtype() == DType::kHalf || total.dtype() == DType::kBfloat16) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor wide_delta,
                            Converted(context, delta, DType::kFloat));
    TROUPE_ASSIGN_OR_RETURN(Tensor wide_total,
                            Converted(context, total, DType::kFloat));
    TROUPE_RETURN_IF_ERROR(
        Accumulate(context, direction, wide_delta, wide_total));
    return ConvertElements(wide_total, total);
  }
  using Lanes = TypeList<float, uint64_t, uint32_t, double, uint16_t, uint8_t>;
  return Dispatch(Lanes(), LaneType(total.dtype()), [&]<typename T>() {
    context.device().ParallelFor(
        total.bytes() / sizeof(T), 1, [&](int64_t begin, int64_t end) {
          AccumulateLanes(direction, delta.data<T>() + begin,
                          total.data<T>() + begin, end - begin);
        });
    return absl::OkStatus();
  });
}

}  // namespace troupe
