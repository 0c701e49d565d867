// Evenly spaced sequences, cross products and the check for non-finite values.
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/math/arithmetic.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

template <typename T>
absl::StatusOr<int64_t> RangeLength(T start, T limit, T delta) {
  if (delta == 0) return InvalidArgument("delta must not be zero");
  if (!(delta > 0 ? start <= limit : start >= limit))
    return InvalidArgument("steps of ", delta, " do not lead from ", start,
                           " to ", limit);
  if constexpr (std::is_integral_v<T>) {
    const auto distance = [](int64_t a, int64_t b) {
      return static_cast<uint64_t>(a > b ? Minus()(a, b) : Minus()(b, a));
    };
    if (start == limit) return 0;
    const uint64_t length =
        (distance(start, limit) - 1) / distance(delta, 0) + 1;
    if (std::in_range<int64_t>(length)) return static_cast<int64_t>(length);
  } else {
    const T length = std::ceil(std::abs((limit - start) / delta));
    if (length < T{0x1p63}) return static_cast<int64_t>(length);
  }
  return InvalidArgument("the range from ", start, " to ", limit,
                         " is too long");
}

absl::Status Range(KernelContext& context) {
  for (int i = 0; i < context.num_inputs(); ++i) {
    if (context.input(i).size() != 1 || context.input(i).rank() > 1)
      return InvalidArgument(
          "start, limit and delta must be scalars, but one has shape ",
          context.input(i).shape());
  }
  return Dispatch(
      NumberTypes(), context.output_type(0), [&]<typename T>() -> absl::Status {
        const T start = context.input(0).scalar<T>();
        const T delta = context.input(2).scalar<T>();
        TROUPE_ASSIGN_OR_RETURN(
            const int64_t length,
            RangeLength(start, context.input(1).scalar<T>(), delta));
        TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                                context.AllocateOutput(0, {length}));
        for (int64_t i = 0; i < length; ++i)
          output->data<T>()[i] =
              Plus()(start, Times()(static_cast<T>(i), delta));
        return absl::OkStatus();
      });
}

absl::Status LinSpace(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "start"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "stop"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "num"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t count,
                          ReadInt(context.input(2), "num"));
  if (count <= 0)
    return InvalidArgument("num must be positive, but is ", count);
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, {count}));
  return Dispatch(FloatTypes(), output->dtype(), [&]<typename T>() {
    const T start = context.input(0).scalar<T>();
    const T stop = context.input(1).scalar<T>();
    const T step = (stop - start) / static_cast<T>(count - 1);
    T* values = output->data<T>();
    for (int64_t i = 1; i < count - 1; ++i)
      values[i] = start + step * static_cast<T>(i);
    values[count - 1] = stop;
    values[0] = start;
    return absl::OkStatus();
  });
}

absl::Status Cross(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectSameShapes(context));
  const Shape& shape = context.input(0).shape();
  if (shape.empty() || shape.back() != 3)
    return FailedPrecondition(
        "the last axis must have size 3, but the shape is ", shape);
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
  return Dispatch(NumberTypes(), output->dtype(), [&]<typename T>() {
    const T* a = context.input(0).data<T>();
    const T* b = context.input(1).data<T>();
    for (int64_t first = 0; first < output->size(); first += 3) {
      for (int axis = 0; axis < 3; ++axis) {
        const int64_t next = first + (axis + 1) % 3;
        const int64_t last = first + (axis + 2) % 3;
        output->data<T>()[first + axis] =
            Minus()(Times()(a[next], b[last]), Times()(a[last], b[next]));
      }
    }
    return absl::OkStatus();
  });
}

class CheckNumerics final : public Kernel {
 public:
  // With `signed_infinities`, the error tells -Inf from +Inf.
  CheckNumerics(KernelSetup& setup, bool signed_infinities)
      : message_(setup.attrs.String("message")),
        signed_infinities_(signed_infinities) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& tensor = context.ForwardInput(0, 0);
    return Dispatch(FloatTypes(), tensor.dtype(), [&]<typename T>() {
      int found = 0;
      for (const T value : tensor.flat<T>()) {
        constexpr T kInfinity = std::numeric_limits<T>::infinity();
        found |= (value == -kInfinity ? kNegative : 0) |
                 (value == kInfinity ? kPositive : 0) |
                 (value != value ? kNan : 0);
      }
      return found == 0 ? absl::OkStatus() : Report(found);
    });
  }

 private:
  static constexpr int kNegative = 1;
  static constexpr int kPositive = 2;
  static constexpr int kNan = 4;

  absl::Status Report(int found) const {
    std::string kinds;
    const auto mention = [&](int mask, const char* name) {
      if ((found & mask) != 0)
        absl::StrAppend(&kinds, kinds.empty() ? "" : " and ", name);
    };
    if (signed_infinities_) {
      mention(kNegative, "-Inf");
      mention(kPositive, "+Inf");
    } else {
      mention(kNegative | kPositive, "Inf");
    }
    mention(kNan, "NaN");
    return InvalidArgument(message_, " : Tensor had ", kinds, " values");
  }

  const std::string message_;
  const bool signed_infinities_;
};

}  // namespace

void AddUtilityKernels(KernelRegistry& kernels) {
  kernels.Add("Range", Widened(Range, Widening::kFloatsAndInts));
  kernels.Add("LinSpace", Widened(LinSpace));
  kernels.Add("Cross", Widened(Cross, Widening::kFloatsAndInts));
  kernels.Add("CheckNumerics", Widened(KernelOf<CheckNumerics>(false)));
  kernels.Add("CheckNumericsV2", Widened(KernelOf<CheckNumerics>(true)));
}

}  // namespace troupe
