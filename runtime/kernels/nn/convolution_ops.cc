#include <algorithm>
#include <limits>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/convolution/convolve.h"
#include "runtime/kernels/convolution/depthwise_convolution.h"
#include "runtime/kernels/convolution/patch_convolution.h"
#include "runtime/kernels/nn/fusion.h"
#include "runtime/kernels/nn/nn_kernels.h"
#include "runtime/kernels/nn/through_double.h"

namespace troupe {
namespace {

// For the Conv op, whose strides tell its rank.
constexpr int kRankFromStrides = 0;

// What the forward and gradient kernels have in common.
class Convolver {
 public:
  Convolver(KernelSetup& setup, ConvolutionPass pass, int spatial_rank)
      : pass_(pass),
        rule_(setup,
              spatial_rank != kRankFromStrides
                  ? spatial_rank
                  : static_cast<int>(setup.attrs.Ints("strides").size()) - 2),
        depthwise_(setup.op.starts_with("Depthwise") ||
                   setup.attrs.Bool("depthwise")) {
    if (pass != ConvolutionPass::kFilterGradient) setup.may_be_weights = {1};
  }

  const WindowRule& rule() const { return rule_; }

  // The shapes are as the graph gives them.
  absl::StatusOr<Convolution> Describe(const Shape& input,
                                       const Shape& filter) const {
    if (std::ssize(filter) != rule_.rank() || NumElements(filter) < 0) {
      return InvalidArgument("the filter must have a valid shape of rank ",
                             rule_.rank(), ", not ", filter);
    }
    const size_t spatial_rank = filter.size() - 2;
    TROUPE_ASSIGN_OR_RETURN(const Windows windows,
                            rule_.Over(input, {filter.data(), spatial_rank}));
    const int64_t inputs = filter[spatial_rank];
    const int64_t outputs = filter.back();
    if (depthwise_ && inputs == windows.channels)
      return Convolution{pass_, windows, inputs, inputs * outputs};
    const int64_t groups =
        depthwise_ || inputs == 0 ? 0 : windows.channels / inputs;
    if (groups == 0 || groups * inputs != windows.channels ||
        outputs % groups != 0) {
      return InvalidArgument("the channels of a filter of shape ", filter,
                             " do not suit an input of shape ", input);
    }
    return Convolution{pass_, windows, groups, outputs};
  }

 private:
  const ConvolutionPass pass_;
  const WindowRule rule_;
  const bool depthwise_;
};

class ForwardKernel final : public Kernel {
 public:
  ForwardKernel(KernelSetup& setup, int spatial_rank)
      : convolver_(setup, ConvolutionPass::kForward, spatial_rank),
        fusion_(setup),
        batch_rank_(setup.op == "Conv" ? setup.attrs.Int("batch_dims") : 1),
        declared_groups_(setup.op == "Conv" ? setup.attrs.Int("groups") : 1) {
    if (batch_rank_ < 0 || batch_rank_ > kMaxRank)
      setup.Fail(
          InvalidArgument("batch_dims ", batch_rank_, " is out of range"));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    if (batch_rank_ == 1) return Convolve(context, input);

    const int batch_rank = static_cast<int>(batch_rank_);
    TROUPE_RETURN_IF_ERROR(
        ExpectRank(input, batch_rank + convolver_.rule().rank() - 1, "input"));
    const auto batch_end = input.shape().begin() + batch_rank;
    Shape shape = {DimProduct(input.shape(), 0, batch_rank)};
    shape.insert(shape.end(), batch_end, input.shape().end());
    TROUPE_ASSIGN_OR_RETURN(const Tensor one_batch, input.Reshaped(shape));
    TROUPE_RETURN_IF_ERROR(Convolve(context, one_batch));
    Tensor& output = context.output(0);
    shape.assign(input.shape().begin(), batch_end);
    shape.insert(shape.end(), output.shape().begin() + 1, output.shape().end());
    return output.Reshape(shape);
  }

 private:
  absl::Status Convolve(KernelContext& context, const Tensor& image) {
    const ChannelOrder& order = convolver_.rule().order();
    Tensor filter = context.input(1);
    TROUPE_ASSIGN_OR_RETURN(const Convolution convolution,
                            convolver_.Describe(image.shape(), filter.shape()));
    if (declared_groups_ != 1 && declared_groups_ != convolution.groups) {
      return InvalidArgument("groups is ", declared_groups_,
                             ", but the shapes make ", convolution.groups);
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor input, order.ToChannelsLast(context, image));
    const auto compute = [&](Tensor& output, const Epilogue& epilogue) {
      if (output.size() == 0) return absl::OkStatus();
      return RunConvolution(context, convolution,
                            {input, filter, output, context.DerivedFrom(1)},
                            epilogue);
    };
    TROUPE_RETURN_IF_ERROR(fusion_.Run(
        context, convolution.windows.OutputShape(convolution.output_channels),
        compute));
    return order.Restore(context, context.output(0));
  }

  const Convolver convolver_;
  const Fusion fusion_;
  const int64_t batch_rank_;
  const int64_t declared_groups_;
};

// A pointwise _FusedConv of input 0 times input 3, which usually has a factor
// for each image and channel.
class GatedKernel final : public Kernel {
 public:
  explicit GatedKernel(KernelSetup& setup)
      : convolver_(setup, ConvolutionPass::kForward, 2), fusion_(setup) {}

  absl::Status Compute(KernelContext& context) override {
    Tensor input = context.input(0);
    Tensor filter = context.input(1);
    const Tensor& gate = context.input(3);
    TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                            BroadcastShapes(input.shape(), gate.shape()));
    TROUPE_ASSIGN_OR_RETURN(const Convolution convolution,
                            convolver_.Describe(shape, filter.shape()));
    const bool is_usual = IsPointwise(convolution) && shape == input.shape() &&
                          gate.shape() == Shape{shape[0], 1, 1, shape[3]};
    if (!is_usual) {
      TROUPE_ASSIGN_OR_RETURN(
          input, Combined(context, input, gate, std::multiplies<float>()));
    }
    return fusion_.Run(
        context, convolution.windows.OutputShape(convolution.output_channels),
        [&](Tensor& output, const Epilogue& epilogue) {
          if (output.size() == 0) return absl::OkStatus();
          return RunConvolution(
              context, convolution,
              {input, filter, output, context.DerivedFrom(1),
               /*hold_pairs=*/false, is_usual ? gate.data<float>() : nullptr},
              epilogue);
        });
  }

 private:
  const Convolver convolver_;
  const Fusion fusion_;
};

// A depthwise _FusedConv. The filter and the bias of a pointwise one may come
// before its own, and its second output may be the mean of each image.
class DepthwiseBlockKernel final : public Kernel {
 public:
  explicit DepthwiseBlockKernel(KernelSetup& setup)
      : convolver_(setup, ConvolutionPass::kForward, 2),
        expands_(setup.attrs.Int("num_expansion") > 0),
        averages_(setup.attrs.Bool("averages")),
        keeps_dims_(setup.attrs.Bool("means_keep_dims")),
        first_(ActivationOf(setup, "expansion_activation")),
        second_(ActivationOf(setup, "activation")) {
    if (expands_ && setup.attrs.Int("num_expansion") != 2)
      setup.Fail(InvalidArgument("an expansion has a filter and a bias"));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    const int own = expands_ ? 3 : 1;
    const Tensor& filter = context.input(own);
    TROUPE_RETURN_IF_ERROR(ExpectRank(input, 4, "input"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(filter, 4, "filter"));
    const int64_t channels = filter.dim(2) * filter.dim(3);
    Shape shape = input.shape();
    const float* first_bias = nullptr;
    if (expands_) {
      TROUPE_RETURN_IF_ERROR(ExpectShape(
          context.input(1), {1, 1, shape[3], channels}, "the first filter"));
      TROUPE_ASSIGN_OR_RETURN(first_bias, BiasOf(context.input(2), channels));
      shape[3] = channels;
    }
    TROUPE_ASSIGN_OR_RETURN(const float* bias,
                            BiasOf(context.input(own + 1), channels));
    TROUPE_ASSIGN_OR_RETURN(const Convolution convolution,
                            convolver_.Describe(shape, filter.shape()));
    if (convolution.groups != channels)
      return InvalidArgument("the filter must have one output for each input");
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * output,
        context.AllocateOutput(0, convolution.windows.OutputShape(channels)));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * means, context.AllocateOutput(
                            1, !averages_    ? Shape{0}
                               : keeps_dims_ ? Shape{shape[0], 1, 1, channels}
                                             : Shape{shape[0], channels}));
    if (output->size() == 0) {
      std::ranges::fill(means->flat<float>(),
                        std::numeric_limits<float>::quiet_NaN());
      return absl::OkStatus();
    }
    return ConvolveBlock(
        context, convolution,
        {.input = input,
         .expansion = expands_ ? &context.input(1) : nullptr,
         .of_expansion = context.DerivedFrom(1),
         .after_expansion = {.bias = first_bias, .activation = first_},
         .filter = filter,
         .after_filter = {.bias = bias, .activation = second_},
         .output = *output,
         .means = averages_ ? means : nullptr});
  }

 private:
  static absl::StatusOr<const float*> BiasOf(const Tensor& bias,
                                             int64_t channels) {
    if (bias.shape() == Shape{0}) return nullptr;
    TROUPE_RETURN_IF_ERROR(ExpectShape(bias, {channels}, "a bias"));
    return bias.data<float>();
  }

  const Convolver convolver_;
  const bool expands_;
  const bool averages_;
  const bool keeps_dims_;
  const Activation first_;
  const Activation second_;
};

// Input 0 stands for the forward input, and input 1 for the filter. The one
// whose gradient is wanted gives only its shape: as integers, or as its own.
class GradientKernel final : public Kernel {
 public:
  GradientKernel(KernelSetup& setup, ConvolutionPass pass, int spatial_rank)
      : convolver_(setup, pass, spatial_rank),
        of_input_(pass == ConvolutionPass::kInputGradient) {}

  absl::Status Compute(KernelContext& context) override {
    const ChannelOrder& order = convolver_.rule().order();
    TROUPE_RETURN_IF_ERROR(
        ExpectRank(context.input(2), convolver_.rule().rank(), "out_backprop"));
    TROUPE_ASSIGN_OR_RETURN(const Shape shape, GradientShape(context));
    Tensor other = context.input(of_input_ ? 1 : 0);
    TROUPE_ASSIGN_OR_RETURN(
        const Convolution convolution,
        convolver_.Describe(of_input_ ? shape : other.shape(),
                            of_input_ ? other.shape() : shape));
    TROUPE_ASSIGN_OR_RETURN(Tensor output,
                            order.ToChannelsLast(context, context.input(2)));
    TROUPE_RETURN_IF_ERROR(ExpectShape(
        output, convolution.windows.OutputShape(convolution.output_channels),
        "out_backprop, with channels last,"));
    if (!of_input_) {
      TROUPE_ASSIGN_OR_RETURN(other, order.ToChannelsLast(context, other));
    }
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * gradient,
        context.AllocateOutput(
            0, of_input_ ? order.ToChannelsLast(shape) : shape));
    if (gradient->size() == 0 || other.size() == 0 || output.size() == 0) {
      SetZero(*gradient);
    } else {
      TROUPE_RETURN_IF_ERROR(RunConvolution(
          context, convolution,
          {of_input_ ? *gradient : other, of_input_ ? other : *gradient, output,
           context.DerivedFrom(1)},
          {}));
    }
    return of_input_ ? order.Restore(context, *gradient) : absl::OkStatus();
  }

 private:
  absl::StatusOr<Shape> GradientShape(const KernelContext& context) const {
    const Tensor& given = context.input(of_input_ ? 0 : 1);
    if (!IsInteger(given.dtype())) return given.shape();
    TROUPE_ASSIGN_OR_RETURN(
        Shape sizes,
        ReadIntVector(given, of_input_ ? "input_sizes" : "filter_sizes"));
    const Tensor& filter = context.input(1);
    if (of_input_ && sizes.size() == 2 && filter.rank() == 4) {
      // The height and the width alone.
      sizes.insert(convolver_.rule().order().channels_first() ? sizes.begin()
                                                              : sizes.end(),
                   filter.dim(2));
      sizes.insert(sizes.begin(), context.input(2).dim(0));
    }
    return sizes;
  }

  const Convolver convolver_;
  const bool of_input_;
};

}  // namespace

void AddConvolutionKernels(KernelRegistry& kernels) {
  const auto add_forward = [&](const std::string& op, int spatial_rank) {
    kernels.Add(op, Int32ThroughDouble(
                        WidenedProduct(KernelOf<ForwardKernel>(spatial_rank))));
  };
  const auto add_gradients = [&](const std::string& op, const char* version,
                                 int spatial_rank) {
    const auto gradient = [&](ConvolutionPass pass) {
      return Widened(KernelOf<GradientKernel>(pass, spatial_rank));
    };
    kernels.Add(
        absl::StrCat(op, "BackpropInput", version),
        Int32ThroughDouble(gradient(ConvolutionPass::kInputGradient), 1));
    kernels.Add(absl::StrCat(op, "BackpropFilter", version),
                gradient(ConvolutionPass::kFilterGradient));
  };
  add_forward("Conv", kRankFromStrides);
  add_forward("Conv2D", 2);
  add_forward("Conv3D", 3);
  add_forward("DepthwiseConv2dNative", 2);
  add_forward("_FusedConv", 2);
  kernels.Add("_DepthwiseBlock", KernelOf<DepthwiseBlockKernel>());
  kernels.Add("_GatedConv", KernelOf<GatedKernel>());
  for (const char* version : {"", "V2"}) {
    add_gradients("Conv2D", version, 2);
    add_gradients("Conv3D", version, 3);
  }
  add_gradients("DepthwiseConv2dNative", "", 2);
}

}  // namespace troupe
