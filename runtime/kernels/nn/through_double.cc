#include "runtime/kernels/nn/through_double.h"

#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/converted.h"

namespace troupe {
namespace {

class ThroughDoubleKernel final : public Kernel {
 public:
  ThroughDoubleKernel(std::unique_ptr<Kernel> kernel, std::vector<DType> types)
      : kernel_(std::move(kernel)), input_types_(std::move(types)) {}

  absl::Status Compute(KernelContext& context) override {
    std::vector<Tensor> inputs(input_types_.size());
    std::vector<KernelContext::Input> slots;
    for (int i = 0; i < context.num_inputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          inputs[i], Converted(context, context.input(i), input_types_[i]));
      slots.push_back({&inputs[i], /*last_use=*/true});
    }
    Tensor sums;
    constexpr DType kDouble = DType::kDouble;
    KernelContext wide = context.WithInputs(slots).WithOutputs(&sums, &kDouble);
    TROUPE_RETURN_IF_ERROR(kernel_->Compute(wide));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, sums.shape()));
    for (int64_t i = 0; i < sums.size(); ++i) {
      output->data<int32_t>()[i] =
          static_cast<int32_t>(std::llrint(sums.data<double>()[i]));
    }
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<Kernel> kernel_;
  const std::vector<DType> input_types_;
};

}  // namespace

KernelFactory Int32ThroughDouble(KernelFactory factory, int first_operand) {
  return [factory = std::move(factory), first_operand](
             KernelSetup& setup) -> absl::StatusOr<std::unique_ptr<Kernel>> {
    if (setup.output_types[0] != DType::kInt32) return factory(setup);
    std::fill(setup.input_types.begin() + first_operand,
              setup.input_types.end(), DType::kDouble);
    setup.output_types[0] = DType::kDouble;
    setup.attrs.Set("T", AttrValue::Type(DType::kDouble));
    TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, factory(setup));
    setup.may_be_weights.clear();  // It is given a new copy in every run.
    return std::make_unique<ThroughDoubleKernel>(std::move(kernel),
                                                 setup.input_types);
  };
}

}  // namespace troupe
