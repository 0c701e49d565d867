#include <bit>
#include <cmath>
#include <cstring>

#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/small_types.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

// The stored bits of a float's fraction, or 0 for other types.
int FractionBits(DType dtype) {
  switch (dtype) {
    case DType::kBfloat16:
      return 7;
    case DType::kHalf:
      return 10;
    case DType::kFloat:
    case DType::kComplex64:
      return 23;
    case DType::kDouble:
    case DType::kComplex128:
      return 52;
    default:
      return IsFloat8(dtype) ? Float8FractionBits(dtype) : 0;
  }
}

template <typename Float, typename Bits>
void ClearLowBits(Tensor& tensor, int count) {
  for (Float& value :
       absl::MakeSpan(tensor.data<Float>(), tensor.bytes() / sizeof(Float))) {
    if (!std::isnan(value))
      value =
          std::bit_cast<Float>(std::bit_cast<Bits>(value) >> count << count);
  }
}

// The same for floats of one or two bytes.
absl::Status ClearLowBitsOfNarrow(const KernelContext& context, Tensor& tensor,
                                  int count) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor wide,
                          Converted(context, tensor, DType::kFloat));
  const size_t size = ElementSize(tensor.dtype());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (std::isnan(wide.data<float>()[i])) continue;
    unsigned bits = 0;
    std::memcpy(&bits, tensor.raw() + i * size, size);
    bits = bits >> count << count;
    std::memcpy(tensor.raw() + i * size, &bits, size);
  }
  return absl::OkStatus();
}

absl::Status CheckConvertible(DType from, DType to) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor source, Tensor::Allocate(from, {0}));
  TROUPE_ASSIGN_OR_RETURN(Tensor target, Tensor::Allocate(to, {0}));
  return ConvertElements(source, target);
}

class Cast final : public Kernel {
 public:
  explicit Cast(KernelSetup& setup) {
    const int from = FractionBits(setup.input_types[0]);
    const int to = FractionBits(setup.output_types[0]);
    if (setup.attrs.Bool("Truncate") && to > 0 && from > to &&
        (from >= FractionBits(DType::kFloat) ||
         IsFloat8(setup.output_types[0]))) {
      dropped_bits_ = from - to;
    }
    if (setup.input_types[0] != setup.output_types[0])
      setup.Fail(CheckConvertible(setup.input_types[0], setup.output_types[0]));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    if (input.dtype() == context.output_type(0)) {
      context.ForwardInput(0, 0);
      return absl::OkStatus();
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, input.shape()));
    if (dropped_bits_ == 0) return Convert(context.device(), input, *output);

    // With the bits gone that the output cannot hold, rounding changes nothing.
    TROUPE_ASSIGN_OR_RETURN(Tensor truncated,
                            context.device().allocator().Copy(input));
    if (ElementSize(input.dtype()) < sizeof(float)) {
      TROUPE_RETURN_IF_ERROR(
          ClearLowBitsOfNarrow(context, truncated, dropped_bits_));
    } else if (FractionBits(input.dtype()) == FractionBits(DType::kFloat)) {
      ClearLowBits<float, uint32_t>(truncated, dropped_bits_);
    } else {
      ClearLowBits<double, uint64_t>(truncated, dropped_bits_);
    }
    return Convert(context.device(), truncated, *output);
  }

 private:
  static absl::Status Convert(const CpuDevice& device, const Tensor& from,
                              Tensor& to) {
    if (device.ThreadsFor(static_cast<double>(from.size())) == 1)
      return ConvertElements(from, to);
    TROUPE_ASSIGN_OR_RETURN(const Tensor source, from.Reshaped({from.size()}));
    TROUPE_ASSIGN_OR_RETURN(const Tensor target, to.Reshaped({to.size()}));
    absl::Status status;  // It depends on the types alone: all parts agree.
    device.ParallelFor(from.size(), 1, [&](int64_t begin, int64_t end) {
      Tensor part = target.Rows(begin, end);
      const absl::Status converted =
          ConvertElements(source.Rows(begin, end), part);
      if (begin == 0) status = converted;
    });
    return status;
  }

  int dropped_bits_ = 0;
};

}  // namespace

void AddCastKernels(KernelRegistry& kernels) {
  kernels.Add("Cast", KernelOf<Cast>());
}

}  // namespace troupe
