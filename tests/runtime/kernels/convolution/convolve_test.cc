// Every way of computing a pass gives what the plain sum in doubles gives.
#include "runtime/kernels/convolution/convolve.h"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>
#include <string>

#include "runtime/device/kernel_registry.h"
#include "runtime/device/work_note.h"
#include "runtime/kernels/common/convert.h"

namespace troupe {
namespace {

class DrawnConvolution {
 public:
  explicit DrawnConvolution(int seed)
      : random_(seed), device_(kernels_, {.threads = 1 + seed % 3}) {
    Windows& windows = convolution_.windows;
    const int kind = seed % 4;
    windows.batch = Draw(1, 3);
    windows.spatial_rank = kind == 0 ? 2 : static_cast<int>(Draw(1, 3));
    for (int i = 3 - windows.spatial_rank; i < 3; ++i)
      windows.axes[i] = DrawAxis(kind == 0, windows.spatial_rank);
    convolution_.groups = kind == 1 ? Draw(2, 40) : kind == 2 ? Draw(1, 3) : 1;
    windows.channels =
        convolution_.groups * (kind == 0   ? Draw(16, 40)
                               : kind == 1 ? seed % 8 == 1 ? 1 : Draw(1, 4)
                                           : Draw(1, 20));
    convolution_.output_channels =
        convolution_.groups * (kind == 1
                                   ? seed % 8 == 1 ? Draw(1, 2) : Draw(1, 4)
                               : kind == 2 ? Draw(1, 20)
                                           : Draw(16, 70));
    input_ = Filled(windows.batch * windows.InputPixels() * windows.channels);
    filter_ = Filled(windows.Taps() * convolution_.GroupInputs() *
                     convolution_.output_channels);
    output_ = Filled(windows.count() * convolution_.output_channels);
  }

  void Spoil(float value) { input_.data<float>()[input_.size() / 2] = value; }

  // Later passes get the input and the filter in that type.
  void RoundToBfloat16() {
    for (Tensor* tensor : {&input_, &filter_}) {
      Tensor& narrow = narrow_.emplace_back(
          Tensor::Allocate(DType::kBfloat16, tensor->shape()).value());
      ASSERT_EQ(ConvertElements(*tensor, narrow), absl::OkStatus());
      ASSERT_EQ(ConvertElements(narrow, *tensor), absl::OkStatus());
    }
    const Windows& windows = convolution_.windows;
    narrow_[0] =
        narrow_[0]
            .Reshaped({input_.size() / windows.channels, windows.channels})
            .value();
    narrow_[1] = narrow_[1]
                     .Reshaped({windows.Taps(), convolution_.GroupInputs(),
                                convolution_.output_channels})
                     .value();
  }

  // Returns the implementation's name.
  std::string Check(ConvolutionPass pass) {
    convolution_.pass = pass;
    const bool is_forward = pass == ConvolutionPass::kForward;
    Tensor& result = is_forward                                ? output_
                     : pass == ConvolutionPass::kInputGradient ? input_
                                                               : filter_;
    std::vector<double> sums = PlainSums(result.size());
    const Tensor bias = Filled(convolution_.output_channels);
    Epilogue epilogue;
    if (is_forward && Draw(0, 1) == 1) {
      epilogue = {output_.data<float>(), bias.data<float>(),
                  Draw(0, 1) == 1 ? Activation::kRelu : Activation::kSwish};
      for (int64_t i = 0; i < result.size(); ++i) {
        const double sum =
            sums[i] + epilogue.addend[i] + epilogue.bias[i % bias.size()];
        sums[i] = epilogue.activation == Activation::kSwish
                      ? sum / (1 + std::exp(-sum))
                      : (sum < 0 ? 0 : sum);
      }
    }
    Derived derived;
    const bool keeps =
        pass != ConvolutionPass::kFilterGradient && Draw(0, 1) == 1;
    WorkNote note;
    const WorkNote::Scope scope(note);
    const StopSignal stop;
    EXPECT_EQ(RunConvolution(KernelContext({}, {}, nullptr, device_, stop),
                             convolution_,
                             {narrow_.empty() ? input_ : narrow_[0],
                              narrow_.empty() ? filter_ : narrow_[1], output_,
                              keeps ? &derived : nullptr},
                             epilogue),
              absl::OkStatus());
    double scale = 0;
    for (const double sum : sums) {
      if (std::isfinite(sum)) scale = std::max(scale, std::abs(sum));
    }
    for (int64_t i = 0; i < result.size(); ++i) {
      const float got = result.data<float>()[i];
      if (std::isnan(sums[i]) ? std::isnan(got)
                              : std::abs(got - sums[i]) <= 4e-6 * scale)
        continue;
      ADD_FAILURE() << note.implementation << ", pass "
                    << static_cast<int>(pass) << ": element " << i << " is "
                    << got << ", not " << sums[i];
      break;
    }
    return note.implementation;
  }

 private:
  int64_t Draw(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }

  WindowAxis DrawAxis(bool is_plain, int rank) {
    WindowAxis axis = {.size = 3};
    if (!is_plain)
      axis = {.size = Draw(1, rank == 3 ? 3 : 5),
              .stride = Draw(1, 3),
              .dilation = Draw(0, 2) == 0 ? Draw(2, 3) : 1};
    if (Draw(0, 3) > 0) {
      axis.pad_before = Draw(0, axis.span());
      axis.pad_after = Draw(0, axis.span());
    }
    axis.input =
        std::max<int64_t>(axis.span() - axis.pad_before - axis.pad_after, 1) +
        Draw(0, rank == 1   ? 600
                : rank == 2 ? 11
                            : 3);
    axis.output =
        (axis.input + axis.pad_before + axis.pad_after - axis.span()) /
            axis.stride +
        1;
    return axis;
  }

  Tensor Filled(int64_t size) {
    Tensor tensor = Tensor::Allocate(DType::kFloat, {size}).value();
    for (float& value : tensor.flat<float>())
      value = static_cast<float>(Draw(-1000, 1000)) / 1000;
    return tensor;
  }

  static void AddTerms(ConvolutionPass pass, int64_t count, float input,
                       const float* filter, const float* output, double* sums) {
    for (int64_t o = 0; o < count; ++o) {
      if (pass == ConvolutionPass::kInputGradient) {
        *sums += double{filter[o]} * output[o];
      } else {
        sums[o] += double{input} *
                   (pass == ConvolutionPass::kForward ? filter[o] : output[o]);
      }
    }
  }

  std::vector<double> PlainSums(int64_t size) const {
    std::vector<double> sums(size);
    const Windows& windows = convolution_.windows;
    const ConvolutionPass pass = convolution_.pass;
    const int64_t inputs = convolution_.GroupInputs();
    const int64_t outputs = convolution_.GroupOutputs();
    const int64_t stride = convolution_.output_channels;
    const float* const input = input_.data<float>();
    const float* const filter = filter_.data<float>();
    const float* const output = output_.data<float>();
    double* const all = sums.data();
    windows.ForEach(0, windows.count(), [&](const Window& window) {
      window.ForEachTap([&](int64_t tap, int64_t pixel) {
        for (int64_t c = 0; c < windows.channels; ++c) {
          const int64_t in = window.image_offset + pixel * windows.channels + c;
          const int64_t weight =
              (tap * inputs + c % inputs) * stride + c / inputs * outputs;
          const int64_t out = window.index * stride + c / inputs * outputs;
          AddTerms(pass, outputs, input[in], filter + weight, output + out,
                   all + (pass == ConvolutionPass::kForward         ? out
                          : pass == ConvolutionPass::kInputGradient ? in
                                                                    : weight));
        }
      });
    });
    return sums;
  }

  std::mt19937 random_;
  const KernelRegistry kernels_;
  CpuDevice device_;
  Convolution convolution_;
  Tensor input_;
  Tensor filter_;
  Tensor output_;
  std::vector<Tensor> narrow_;
};

TEST(Convolutions, EachImplementationGivesThePlainSum) {
  for (const ConvolutionPass pass :
       {ConvolutionPass::kForward, ConvolutionPass::kInputGradient,
        ConvolutionPass::kFilterGradient}) {
    std::map<std::string, int> uses;
    for (int seed = 0; seed < 120; ++seed) {
      SCOPED_TRACE(seed);
      ++uses[DrawnConvolution(seed).Check(pass)];
    }
    for (const char* name :
         {"direct", "depthwise", "Winograd 2x2", "Winograd 4x4"})
      EXPECT_GT(uses[name], 0) << name;
  }
}

TEST(Convolutions, OfBfloat16AreSummedInFloats) {
  if (!HasBfloat16Products())
    GTEST_SKIP() << "the processor has no such products";
  int paired = 0;
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    DrawnConvolution convolution(seed);
    convolution.RoundToBfloat16();
    paired +=
        convolution.Check(ConvolutionPass::kForward) == "direct, in bfloat16";
  }
  EXPECT_GT(paired, 10);
}

TEST(Convolutions, NanReachesOnlyTheWindowsThatHoldIt) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    DrawnConvolution convolution(seed);
    convolution.Spoil(NAN);
    convolution.Check(ConvolutionPass::kForward);
  }
}

}  // namespace
}  // namespace troupe
