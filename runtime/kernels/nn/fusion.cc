#include "runtime/kernels/nn/fusion.h"

#include <algorithm>

#include "runtime/kernels/array/layout.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/new_shape.h"

namespace troupe {
namespace {

constexpr int kBias = 2;
constexpr int kNewShape = 3;

bool HasOneValueAChannel(const Tensor& bias, const Shape& shape) {
  return bias.rank() <= static_cast<int>(shape.size()) &&
         bias.size() == shape.back() &&
         (bias.rank() == 0 || bias.shape().back() == bias.size());
}

}  // namespace

absl::StatusOr<Activation> ParseActivation(absl::string_view name) {
  if (name == "none") return Activation::kNone;
  if (name == "Relu") return Activation::kRelu;
  if (name == "Relu6") return Activation::kRelu6;
  if (name == "Sigmoid") return Activation::kSigmoid;
  if (name == "Tanh") return Activation::kTanh;
  if (name == "Swish") return Activation::kSwish;
  if (name == "Gelu") return Activation::kGelu;
  if (name == "GeluTanh") return Activation::kGeluTanh;
  if (name == "HardSigmoid") return Activation::kHardSigmoid;
  if (name == "HardSwish") return Activation::kHardSwish;
  return Unimplemented("activation '", name, "' is not supported");
}

Activation ActivationOf(KernelSetup& setup, absl::string_view attr) {
  const absl::StatusOr<Activation> activation =
      ParseActivation(setup.attrs.String(attr));
  setup.Fail(activation.status());
  return activation.value_or(Activation::kNone);
}

absl::StatusOr<Tensor> Combined(
    const KernelContext& context, const Tensor& a, const Tensor& b,
    absl::FunctionRef<float(float, float)> combine) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          BroadcastShapes(a.shape(), b.shape()));
  TROUPE_ASSIGN_OR_RETURN(const Tensor left, Repeated(context, a, shape));
  TROUPE_ASSIGN_OR_RETURN(const Tensor right, Repeated(context, b, shape));
  TROUPE_ASSIGN_OR_RETURN(Tensor both, context.Allocate(DType::kFloat, shape));
  for (int64_t i = 0; i < both.size(); ++i)
    both.data<float>()[i] =
        combine(left.data<float>()[i], right.data<float>()[i]);
  return both;
}

Fusion::Fusion(KernelSetup& setup)
    : is_fused_(setup.attrs.Find("activation") != nullptr &&
                setup.input_types.size() > kBias),
      reshapes_(is_fused_ && setup.op == "_ReshapedMatMul"),
      addend_input_(reshapes_ || setup.op == "_GatedConv" ? kBias + 2
                                                          : kBias + 1) {
  if (!is_fused_) return;
  activation_ = ActivationOf(setup, "activation");
  if (setup.output_types[0] != DType::kFloat)
    setup.Fail(UnsupportedType(setup.output_types[0]));
  if (setup.attrs.Int("num_addends") > 1)
    setup.Fail(Unimplemented("num_addends must be 0 or 1"));
}

absl::Status Fusion::Run(
    KernelContext& context, const Shape& shape,
    absl::FunctionRef<absl::Status(Tensor&, const Epilogue&)> compute) const {
  const bool has_bias = is_fused_ && (context.input(kBias).rank() != 1 ||
                                      context.input(kBias).size() > 0);
  const bool has_addend = is_fused_ && context.num_inputs() > addend_input_;
  Shape new_shape;
  if (reshapes_) {
    TROUPE_ASSIGN_OR_RETURN(new_shape,
                            ReadNewShape(context.input(kNewShape), shape));
  }
  const Shape& result = reshapes_ ? new_shape : shape;
  if ((has_bias && !HasOneValueAChannel(context.input(kBias), shape)) ||
      (has_addend && context.input(addend_input_).shape() != result)) {
    TROUPE_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, shape));
    TROUPE_RETURN_IF_ERROR(compute(*out, {}));
    return FinishByBroadcasting(context, has_bias);
  }
  TROUPE_ASSIGN_OR_RETURN(
      Tensor * out, has_addend ? context.AllocateOutputOver(addend_input_, 0)
                               : context.AllocateOutput(0, shape));
  if (reshapes_) TROUPE_RETURN_IF_ERROR(out->Reshape(shape));
  TROUPE_RETURN_IF_ERROR(compute(
      *out, {.addend = has_addend ? context.input(addend_input_).data<float>()
                                  : nullptr,
             .bias = has_bias ? context.input(kBias).data<float>() : nullptr,
             .activation = activation_}));
  return reshapes_ ? out->Reshape(result) : absl::OkStatus();
}

absl::Status Fusion::FinishByBroadcasting(KernelContext& context,
                                          bool has_bias) const {
  Tensor& out = context.output(0);
  if (has_bias) {
    TROUPE_ASSIGN_OR_RETURN(
        out, Combined(context, out, context.input(kBias), std::plus<float>()));
  }
  if (reshapes_) {
    TROUPE_ASSIGN_OR_RETURN(
        const Shape shape, ReadNewShape(context.input(kNewShape), out.shape()));
    TROUPE_RETURN_IF_ERROR(out.Reshape(shape));
  }
  if (context.num_inputs() > addend_input_) {
    TROUPE_ASSIGN_OR_RETURN(out,
                            Combined(context, out, context.input(addend_input_),
                                     std::plus<float>()));
  }
  TROUPE_FOR_ISA(Activate)(activation_, out.data<float>(), out.size());
  return absl::OkStatus();
}

}  // namespace troupe
