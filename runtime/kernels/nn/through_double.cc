#include "runtime/kernels/nn/through_double.h"

#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/converted.h"

namespace troupe {
namespace {

double LargestMagnitude(const Tensor& tensor) {
  double most = 0;
  for (const int32_t value : tensor.flat<int32_t>())
    most = std::max(most, std::abs(static_cast<double>(value)));
  return most;
}

// The `bits` bits of each element from `shift` on. All 32 keep their sign.
absl::StatusOr<Tensor> DigitsOf(KernelContext& context, const Tensor& tensor,
                                int shift, int bits) {
  if (bits == 32) return Converted(context, tensor, DType::kDouble);
  TROUPE_ASSIGN_OR_RETURN(Tensor digits,
                          context.Allocate(DType::kDouble, tensor.shape()));
  for (int64_t i = 0; i < tensor.size(); ++i)
    digits.data<double>()[i] =
        tensor.data<uint32_t>()[i] >> shift & ((1U << bits) - 1);
  return digits;
}

class ThroughDoubleKernel final : public Kernel {
 public:
  ThroughDoubleKernel(std::unique_ptr<Kernel> kernel, int first_operand)
      : kernel_(std::move(kernel)), first_(first_operand) {}

  // float64 is exact up to 2^53. Where sums may pass that, the factors are
  // multiplied byte by byte, as in long multiplication.
  absl::Status Compute(KernelContext& context) override {
    const Tensor& left = context.input(first_);
    const Tensor& right = context.input(first_ + 1);
    const auto terms = static_cast<double>(std::min(left.size(), right.size()));
    const int bits =
        LargestMagnitude(left) * LargestMagnitude(right) * terms < 0x1p53 ? 32
                                                                          : 8;
    for (int i = 0; i < 32; i += bits) {
      for (int j = 0; i + j < 32; j += bits) {
        TROUPE_ASSIGN_OR_RETURN(Tensor a, DigitsOf(context, left, i, bits));
        TROUPE_ASSIGN_OR_RETURN(Tensor b, DigitsOf(context, right, j, bits));
        TROUPE_ASSIGN_OR_RETURN(const Tensor sums,
                                SumsOf(context, std::move(a), std::move(b)));
        if (i + j == 0)
          TROUPE_RETURN_IF_ERROR(
              context.AllocateOutput(0, sums.shape()).status());
        auto* const output = context.output(0).data<uint32_t>();
        for (int64_t k = 0; k < sums.size(); ++k) {
          const auto sum =
              static_cast<uint32_t>(std::llrint(sums.data<double>()[k]));
          output[k] = i + j == 0 ? sum : output[k] + (sum << (i + j));
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Tensor> SumsOf(KernelContext& context, Tensor left,
                                Tensor right) {
    std::vector<Tensor> inputs;
    inputs.reserve(first_ + 2);
    for (int i = 0; i < first_; ++i) inputs.push_back(context.input(i));
    inputs.push_back(std::move(left));
    inputs.push_back(std::move(right));
    std::vector<KernelContext::Input> slots;
    slots.reserve(inputs.size());
    for (Tensor& input : inputs) slots.push_back({&input, /*last_use=*/true});
    Tensor sums;
    constexpr DType kDouble = DType::kDouble;
    KernelContext wide = context.WithInputs(slots).WithOutputs(&sums, &kDouble);
    TROUPE_RETURN_IF_ERROR(kernel_->Compute(wide));
    return sums;
  }

  const std::unique_ptr<Kernel> kernel_;
  const int first_;
};

}  // namespace

KernelFactory Int32ThroughDouble(KernelFactory factory, int first_operand) {
  return [factory = std::move(factory), first_operand](
             KernelSetup& setup) -> absl::StatusOr<std::unique_ptr<Kernel>> {
    if (setup.output_types[0] != DType::kInt32 ||
        std::ssize(setup.input_types) != first_operand + 2)
      return factory(setup);
    std::fill(setup.input_types.begin() + first_operand,
              setup.input_types.end(), DType::kDouble);
    setup.output_types[0] = DType::kDouble;
    setup.attrs.Set("T", AttrValue::Type(DType::kDouble));
    TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, factory(setup));
    setup.may_be_weights.clear();  // It is given a new copy in every run.
    return std::make_unique<ThroughDoubleKernel>(std::move(kernel),
                                                 first_operand);
  };
}

}  // namespace troupe
