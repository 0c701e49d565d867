// The Uniform ops, in which a level stands for (level - zero_point) * scale. A
// tensor has one scale and zero point, or one for each place along an axis.
#include <algorithm>
#include <cmath>

#include "runtime/graph/codec/axis_lists.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/image/pixels.h"
#include "runtime/kernels/quantized/levels.h"
#include "runtime/kernels/quantized/quantized_kernels.h"
#include "runtime/kernels/xla/general_convolution.h"

namespace troupe {
namespace quantized {
namespace {

// The scales and zero points of one tensor.
struct Scales {
  float Scale(int64_t channel) const { return scales[channel]; }
  int64_t Zero(int64_t channel) const { return zeros[channel]; }

  Channels channels;
  const float* scales;
  const int32_t* zeros;
};

// What a node's attributes say of one tensor, and where its scales are.
class Quantization {
 public:
  // The scales are input `first`, and the zero points are the next.
  Quantization(const KernelSetup& setup, const std::string& prefix, int first)
      : axis_(setup.attrs.Int(prefix + "quantization_axis")),
        min_(setup.attrs.Int(prefix + "quantization_min_val")),
        max_(setup.attrs.Int(prefix + "quantization_max_val")),
        first_(first) {}

  int64_t axis() const { return axis_; }
  int32_t Clamped(int64_t level) const {
    return static_cast<int32_t>(std::max(std::min(level, max_), min_));
  }

  absl::StatusOr<Scales> Read(const KernelContext& context,
                              const Shape& shape) const {
    TROUPE_ASSIGN_OR_RETURN(const Channels channels,
                            Channels::Along(shape, axis_));
    const Tensor& scales = context.input(first_);
    const Tensor& zeros = context.input(first_ + 1);
    TROUPE_RETURN_IF_ERROR(channels.Expect(scales, "scales"));
    TROUPE_RETURN_IF_ERROR(channels.Expect(zeros, "zero_points"));
    for (const float scale : scales.flat<float>()) {
      if (!(scale > 0) || std::isinf(scale))
        return InvalidArgument("each scale must be positive and finite");
    }
    return Scales{channels, scales.data<float>(), zeros.data<int32_t>()};
  }

 private:
  const int64_t axis_;
  const int64_t min_;
  const int64_t max_;
  const int first_;
};

// A positive factor as a fraction of 31 bits and a shift, which is how devices
// without floats apply it.
class FixedFactor {
 public:
  explicit FixedFactor(double factor) {
    int exponent = 0;
    fraction_ = std::llround(std::frexp(factor, &exponent) * 0x1p31);
    if (fraction_ > INT32_MAX) {
      fraction_ /= 2;
      ++exponent;
    }
    if (exponent < -31) fraction_ = 0;
    if (exponent > 30) fraction_ = INT32_MAX;
    shift_ = 31 - std::clamp(exponent, -31, 30);
  }

  // Halves go up. Only the low 32 bits of `level` count.
  int64_t Times(int64_t level) const {
    const int64_t product = static_cast<int32_t>(level) * fraction_;
    return std::clamp<int64_t>(
        (product + (int64_t{1} << (shift_ - 1))) >> shift_, INT32_MIN,
        INT32_MAX);
  }

 private:
  int64_t fraction_;
  int shift_;
};

// Takes int64 levels from the steps of `from`, times `factor`, to those of
// `to`, where they are counted from zero. Both are for the shape of `levels`.
absl::Status Rescale(const Scales& from, double factor, const Scales& to,
                     Tensor& levels) {
  const Channels& source = from.channels;
  const Channels& target = to.channels;
  if (source.has_axis && target.has_axis &&
      (source.count != target.count || source.run != target.run))
    return InvalidArgument("the input and the output differ in their axes");
  (source.has_axis ? source : target)
      .ForEachRun([&](int64_t channel, int64_t begin, int64_t end) {
        const int64_t in = source.has_axis ? channel : 0;
        const FixedFactor fixed(factor * from.Scale(in) /
                                to.Scale(target.has_axis ? channel : 0));
        const int64_t zero = from.zeros != nullptr ? from.Zero(in) : 0;
        for (int64_t& level :
             levels.flat<int64_t>().subspan(begin, end - begin))
          level = fixed.Times(level - zero);
      });
  return absl::OkStatus();
}

// Sets the output from int64 levels that are counted from zero.
absl::Status SetShifted(KernelContext& context, const Quantization& output,
                        const Scales& to, Tensor& levels) {
  to.channels.ForEachRun([&](int64_t channel, int64_t begin, int64_t end) {
    for (int64_t& level : levels.flat<int64_t>().subspan(begin, end - begin))
      level = output.Clamped(level + to.Zero(channel));
  });
  return SetConvertedOutput(context, 0, levels);
}

// The levels of `x` less their zero points, and times their scales if `scaled`.
absl::StatusOr<Tensor> CenteredBy(const KernelContext& context, const Tensor& x,
                                  const Scales& scales, bool scaled) {
  TROUPE_ASSIGN_OR_RETURN(Tensor values, Centered(context, x, 0));
  scales.channels.ForEachRun([&](int64_t channel, int64_t begin, int64_t end) {
    const auto zero = static_cast<double>(scales.Zero(channel));
    const double scale = scaled ? scales.Scale(channel) : 1;
    for (double& value : values.flat<double>().subspan(begin, end - begin))
      value = (value - zero) * scale;
  });
  return values;
}

int64_t NearestLevel(float value, float inverse_scale) {
  return TruncatedToInt32(
      std::floor(RoundedProduct(value, inverse_scale) + 0.5F));
}

class UniformQuantize final : public Kernel {
 public:
  explicit UniformQuantize(KernelSetup& setup) : output_(setup, "", 1) {
    ExpectTypes(setup, {"Tin"}, {DType::kFloat});
    ExpectTypes(setup, {"Tout"},
                {DType::kQint8, DType::kQuint8, DType::kQint32});
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Scales to, output_.Read(context, x.shape()));
    TROUPE_ASSIGN_OR_RETURN(Tensor levels,
                            context.Allocate(DType::kInt64, x.shape()));
    to.channels.ForEachRun([&](int64_t channel, int64_t begin, int64_t end) {
      const float inverse = 1 / to.Scale(channel);
      for (int64_t i = begin; i < end; ++i)
        levels.data<int64_t>()[i] = NearestLevel(x.data<float>()[i], inverse);
    });
    return SetShifted(context, output_, to, levels);
  }

 private:
  const Quantization output_;
};

class UniformDequantize final : public Kernel {
 public:
  explicit UniformDequantize(KernelSetup& setup) : input_(setup, "", 1) {
    ExpectTypes(setup, {"Tin"},
                {DType::kQint8, DType::kQuint8, DType::kQint32});
    ExpectTypes(setup, {"Tout"}, {DType::kFloat});
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Scales from, input_.Read(context, x.shape()));
    TROUPE_ASSIGN_OR_RETURN(const Tensor values,
                            CenteredBy(context, x, from, /*scaled=*/true));
    return SetConvertedOutput(context, 0, values);
  }

 private:
  const Quantization input_;
};

class UniformRequantize final : public Kernel {
 public:
  explicit UniformRequantize(KernelSetup& setup)
      : input_(setup, "input_", 1), output_(setup, "output_", 3) {
    ExpectTypes(setup, {"Tin", "Tout"}, {DType::kQint8, DType::kQint32});
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Scales from, input_.Read(context, x.shape()));
    TROUPE_ASSIGN_OR_RETURN(const Scales to, output_.Read(context, x.shape()));
    TROUPE_ASSIGN_OR_RETURN(Tensor levels,
                            Converted(context, x, DType::kInt64));
    TROUPE_RETURN_IF_ERROR(Rescale(from, 1, to, levels));
    return SetShifted(context, output_, to, levels);
  }

 private:
  const Quantization input_;
  const Quantization output_;
};

class UniformAdd final : public Kernel {
 public:
  explicit UniformAdd(KernelSetup& setup)
      : terms_{{setup, "lhs_", 2}, {setup, "rhs_", 4}},
        output_(setup, "output_", 6) {
    ExpectTypes(setup, {"T"}, {DType::kQint32});
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(
        const Shape shape,
        BroadcastShapes(context.input(0).shape(), context.input(1).shape()));
    TROUPE_ASSIGN_OR_RETURN(Tensor sums,
                            context.Allocate(DType::kInt64, shape));
    SetZero(sums);
    TROUPE_ASSIGN_OR_RETURN(const Scales to, output_.Read(context, shape));
    for (int term = 0; term < 2; ++term) {
      const Tensor& x = context.input(term);
      TROUPE_ASSIGN_OR_RETURN(Scales from,
                              terms_[term].Read(context, x.shape()));
      // One channel serves for all the places to which it is broadcast.
      TROUPE_ASSIGN_OR_RETURN(
          from.channels,
          Channels::Along(
              shape, from.channels.count == 1
                         ? -1
                         : terms_[term].axis() + std::ssize(shape) - x.rank()));
      TROUPE_ASSIGN_OR_RETURN(Tensor levels, Repeated(context, x, shape));
      TROUPE_ASSIGN_OR_RETURN(levels,
                              Converted(context, levels, DType::kInt64));
      TROUPE_RETURN_IF_ERROR(Rescale(from, 1, to, levels));
      for (int64_t i = 0; i < sums.size(); ++i)
        sums.data<int64_t>()[i] += levels.data<int64_t>()[i];
    }
    return SetShifted(context, output_, to, sums);
  }

 private:
  const Quantization terms_[2];
  const Quantization output_;
};

class UniformClip final : public Kernel {
 public:
  explicit UniformClip(KernelSetup& setup) : operand_(setup, "", 3) {
    ExpectTypes(setup, {"T"}, {DType::kQint32});
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Scales scales,
                            operand_.Read(context, x.shape()));
    TROUPE_RETURN_IF_ERROR(scales.channels.Expect(context.input(1), "min"));
    TROUPE_RETURN_IF_ERROR(scales.channels.Expect(context.input(2), "max"));
    TROUPE_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, x.shape()));
    scales.channels.ForEachRun(
        [&](int64_t channel, int64_t begin, int64_t end) {
          const int32_t min = context.input(1).data<int32_t>()[channel];
          const int32_t max = context.input(2).data<int32_t>()[channel];
          for (int64_t i = begin; i < end; ++i)
            y->data<int32_t>()[i] =
                std::min(std::max(x.data<int32_t>()[i], min), max);
        });
    return absl::OkStatus();
  }

 private:
  const Quantization operand_;
};

// Rounds each row of floats to 256 levels that span its values and zero, as a
// hybrid op does before it multiplies. `x` holds the floats as doubles.
void RoundEachRow(Tensor& x) {
  constexpr double kLowest = -128;
  constexpr double kHighest = 127;
  for (int64_t row = 0; x.size() > 0 && row < x.dim(0); ++row) {
    const int64_t length = x.size() / x.dim(0);
    const auto values = x.flat<double>().subspan(row * length, length);
    double min = 0;
    double max = 0;
    for (const double value : values) {
      min = std::min(min, value);
      max = std::max(max, value);
    }
    const auto scale = static_cast<float>((max - min) / (kHighest - kLowest));
    const auto inverse = static_cast<float>((kHighest - kLowest) / (max - min));
    if (scale == 0 || !std::isfinite(inverse)) {
      std::fill(values.begin(), values.end(), 0);
      continue;
    }
    // Of the two bounds, the one nearer to zero places it more exactly.
    const double zero =
        std::round(std::clamp(-kLowest - min / scale < kHighest + max / scale
                                  ? kLowest - min / scale
                                  : kHighest - max / scale,
                              kLowest, kHighest));
    for (double& value : values) {
      const auto level =
          static_cast<double>(NearestLevel(static_cast<float>(value), inverse));
      value = (std::clamp(level + zero, kLowest, kHighest) - zero) * scale;
    }
  }
}

// A dot is a convolution with no spatial axes. In a hybrid op the left operand
// and the result are floats.
class UniformProduct final : public Kernel {
 public:
  UniformProduct(KernelSetup& setup, bool is_dot, bool is_hybrid)
      : is_dot_(is_dot),
        is_hybrid_(is_hybrid),
        attrs_(setup.attrs),
        lhs_(setup, "lhs_", 2),
        rhs_(setup, "rhs_", is_hybrid ? 2 : 4),
        output_(setup, "output_", 6) {
    if (is_hybrid) {
      ExpectTypes(setup, {"Tlhs", "Tout"}, {DType::kFloat});
      ExpectTypes(setup, {"Trhs"}, {DType::kQint8});
    } else {
      ExpectTypes(setup, {"Tin"}, {DType::kQint8});
      ExpectTypes(setup, {"Tout"}, {DType::kQint32});
      if (lhs_.axis() != -1)
        setup.Fail(InvalidArgument("lhs_quantization_axis must be -1"));
    }
    if (is_dot) return;
    const std::string padding = attrs_.String("padding");
    if (padding != "SAME" && padding != "VALID" && padding != "EXPLICIT")
      setup.Fail(InvalidArgument("padding must be SAME, VALID or EXPLICIT"));
    const absl::StatusOr<AxisLists> lists =
        AxisLists::Parse(attrs_.String("dimension_numbers"), 9);
    setup.Fail(lists.status());
    if (lists.ok()) lists_ = *lists;
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(0);
    const Tensor& w = context.input(1);
    TROUPE_ASSIGN_OR_RETURN(xla::GeneralConvolution product, Describe(x, w));
    if (rhs_.axis() != -1 && rhs_.axis() != product.filter_axes.back())
      return InvalidArgument(
          "rhs_quantization_axis must be -1 or that of the output features");
    TROUPE_ASSIGN_OR_RETURN(Scales of_w, rhs_.Read(context, w.shape()));
    TROUPE_ASSIGN_OR_RETURN(const Tensor weights,
                            CenteredBy(context, w, of_w, is_hybrid_));
    if (is_hybrid_) {
      TROUPE_ASSIGN_OR_RETURN(Tensor rows,
                              xla::Transposed(context, x, product.input_axes));
      TROUPE_ASSIGN_OR_RETURN(rows, Converted(context, rows, DType::kDouble));
      RoundEachRow(rows);
      product.input_axes = *xla::OtherAxes({}, x.rank());
      TROUPE_ASSIGN_OR_RETURN(rows, product.Of(context, rows, weights));
      return SetConvertedOutput(context, 0, rows);
    }
    TROUPE_ASSIGN_OR_RETURN(const Scales of_x, lhs_.Read(context, x.shape()));
    TROUPE_ASSIGN_OR_RETURN(Tensor sums, Centered(context, x, of_x.Zero(0)));
    TROUPE_ASSIGN_OR_RETURN(sums, product.Of(context, sums, weights));
    TROUPE_ASSIGN_OR_RETURN(sums, Converted(context, sums, DType::kInt64));
    TROUPE_ASSIGN_OR_RETURN(const Scales to,
                            output_.Read(context, sums.shape()));
    of_w.zeros = nullptr;  // The sums are counted from zero.
    TROUPE_ASSIGN_OR_RETURN(
        of_w.channels,
        Channels::Along(sums.shape(),
                        rhs_.axis() == -1 ? -1 : product.output_axes.back()));
    TROUPE_RETURN_IF_ERROR(Rescale(of_w, of_x.Scale(0), to, sums));
    return SetShifted(context, output_, to, sums);
  }

 private:
  absl::StatusOr<xla::GeneralConvolution> Describe(const Tensor& x,
                                                   const Tensor& w) const {
    using xla::Joined;
    TROUPE_RETURN_IF_ERROR(is_dot_ ? ExpectRank(x, 2, "lhs")
                                   : ExpectRankAtLeast(x, 2, "lhs"));
    const int rank = x.rank();
    TROUPE_RETURN_IF_ERROR(ExpectRank(w, rank, "rhs"));
    xla::GeneralConvolution product(rank);
    if (is_dot_) return product;
    product.feature_groups = attrs_.Int("feature_group_count");
    product.batch_groups = attrs_.Int("batch_group_count");
    if (attrs_.String("dimension_numbers").empty()) {
      const Shape spatial = *xla::OtherAxes({0, 1}, rank);
      product.input_axes = product.output_axes = Joined({{0}, spatial, {1}});
      product.filter_axes = Joined({spatial, {1, 0}});
    } else {
      product.input_axes =
          Joined({{lists_.Axis(1)}, lists_.List(3), {lists_.Axis(2)}});
      product.filter_axes =
          Joined({lists_.List(6), {lists_.Axis(4), lists_.Axis(5)}});
      product.output_axes =
          Joined({{lists_.Axis(7)}, lists_.List(9), {lists_.Axis(8)}});
    }
    for (const Shape* axes : {&product.input_axes, &product.filter_axes}) {
      if (std::ssize(*axes) != rank || !xla::OtherAxes(*axes, rank).ok())
        return InvalidArgument("dimension_numbers does not suit rank ", rank);
    }
    TROUPE_RETURN_IF_ERROR(ReadSliding(
        xla::ItemsAt(x.shape(), product.input_axes),
        xla::ItemsAt(w.shape(), product.filter_axes), product.sliding));
    return product;
  }

  absl::Status ReadSliding(const Shape& input, const Shape& filter,
                           xla::Sliding& sliding) const {
    const size_t count = input.size() - 2;
    const auto read = [&](const char* attr, Shape& items) {
      const std::vector<int64_t>& given = attrs_.Ints(attr);
      bool is_valid = given.empty() || given.size() == count;
      for (size_t i = 0; is_valid && i < given.size(); ++i) {
        items[i + 1] = given[i];
        is_valid = given[i] > 0 && given[i] <= INT32_MAX;
      }
      return is_valid;
    };
    const std::string padding = attrs_.String("padding");
    const std::vector<int64_t>& pairs = attrs_.Ints("explicit_padding");
    if (!read("window_strides", sliding.strides) ||
        !read("lhs_dilation", sliding.input_dilations) ||
        !read("rhs_dilation", sliding.dilations) ||
        pairs.size() != (padding == "EXPLICIT" ? 2 * count : 0)) {
      return InvalidArgument("the strides, dilations or padding do not suit ",
                             count, " spatial axes");
    }
    for (size_t axis = 1; axis <= count; ++axis) {
      if (!pairs.empty()) {
        sliding.before[axis] = pairs[2 * axis - 2];
        sliding.after[axis] = pairs[2 * axis - 1];
      }
      if (padding != "SAME" || input[axis] == 0 ||
          std::max(input[axis], filter[axis - 1]) > INT32_MAX)
        continue;
      const int64_t last = (input[axis] - 1) * sliding.input_dilations[axis];
      const int64_t total =
          std::max<int64_t>((filter[axis - 1] - 1) * sliding.dilations[axis] -
                                last % sliding.strides[axis],
                            0);
      sliding.before[axis] = total / 2;
      sliding.after[axis] = total - total / 2;
    }
    return absl::OkStatus();
  }

  const bool is_dot_;
  const bool is_hybrid_;
  const Attributes attrs_;
  const Quantization lhs_;
  const Quantization rhs_;
  const Quantization output_;
  AxisLists lists_;
};

}  // namespace
}  // namespace quantized

void AddUniformQuantizedKernels(KernelRegistry& kernels) {
  kernels.Add("UniformDequantize", KernelOf<quantized::UniformDequantize>());
  kernels.Add("UniformQuantize", KernelOf<quantized::UniformQuantize>());
  kernels.Add("UniformQuantizedAdd", KernelOf<quantized::UniformAdd>());
  kernels.Add("UniformQuantizedClipByValue",
              KernelOf<quantized::UniformClip>());
  kernels.Add("UniformRequantize", KernelOf<quantized::UniformRequantize>());
  for (const bool is_dot : {false, true}) {
    for (const bool is_hybrid : {false, true}) {
      kernels.Add(
          absl::StrCat("UniformQuantized", is_dot ? "Dot" : "Convolution",
                       is_hybrid ? "Hybrid" : ""),
          KernelOf<quantized::UniformProduct>(is_dot, is_hybrid));
    }
  }
}

}  // namespace troupe
