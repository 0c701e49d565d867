// What optimize_for_inference makes of a mirrored padding before a convolution,
// and of any resizing before that. Here they are the separate ops again.
#include <optional>
#include <utility>

#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/inner_kernel.h"
#include "runtime/kernels/image/image_kernels.h"

namespace troupe {
namespace {

class PaddedConvolution final : public Kernel {
 public:
  explicit PaddedConvolution(KernelSetup& setup)
      : dtype_(setup.input_types[0]),
        pad_(setup, "MirrorPad", setup.attrs, {dtype_, DType::kInt32},
             {dtype_}),
        convolve_(setup, "Conv2D", OfConvolution(setup.attrs), {dtype_, dtype_},
                  {dtype_}) {
    if (setup.op == "FusedPadConv2D") return;
    Attributes attrs;
    attrs.Set("align_corners", *setup.attrs.Find("resize_align_corners"));
    resize_ = InnerKernel(setup, "ResizeBilinear", attrs,
                          {dtype_, DType::kInt32}, {DType::kFloat});
  }

  absl::Status Compute(KernelContext& context) override {
    const int last = context.num_inputs() - 1;
    std::vector<Tensor> image = {context.input(0)};
    if (resize_) {
      TROUPE_ASSIGN_OR_RETURN(
          image, resize_->Run(context, {image[0], context.input(1)}));
      TROUPE_ASSIGN_OR_RETURN(image[0], Converted(context, image[0], dtype_));
    }
    TROUPE_ASSIGN_OR_RETURN(
        image, pad_.Run(context, {image[0], context.input(last - 1)}));
    TROUPE_ASSIGN_OR_RETURN(
        image, convolve_.Run(context, {image[0], context.input(last)}));
    context.SetOutput(0, std::move(image[0]));
    return absl::OkStatus();
  }

 private:
  static Attributes OfConvolution(Attributes attrs) {
    attrs.Set("data_format", AttrValue::String("NHWC"));
    attrs.Set("dilations", AttrValue::Ints({1, 1, 1, 1}));
    return attrs;
  }

  const DType dtype_;
  std::optional<InnerKernel> resize_;
  InnerKernel pad_;
  InnerKernel convolve_;
};

}  // namespace

void AddPaddedConvolutionKernels(KernelRegistry& kernels) {
  for (const char* op : {"FusedPadConv2D", "FusedResizeAndPadConv2D"})
    kernels.Add(op, KernelOf<PaddedConvolution>());
}

}  // namespace troupe
