// Arithmetic on levels whose ranges travel beside them, as TensorFlow's graph
// transforms wrote it into frozen graphs. Sums of int32 levels wrap around.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/inner_kernel.h"
#include "runtime/kernels/convolution/window.h"
#include "runtime/kernels/product/matrix_product.h"
#include "runtime/kernels/quantized/levels.h"
#include "runtime/kernels/quantized/quantized_kernels.h"
#include "runtime/kernels/xla/general_convolution.h"

namespace troupe {
namespace quantized {
namespace {

// Of an op whose inputs are two tensors and then the bounds of each.
absl::StatusOr<Range> OperandRange(const KernelContext& context, int operand) {
  return Range::Read(context, context.input(operand).dtype(), 2 + 2 * operand,
                     3 + 2 * operand);
}

// A range around zero that is `headroom` times as wide as any of the operands.
Range RangeOfSums(const Range& a, const Range& b, float headroom) {
  const float bound = headroom * std::max({a.max, -a.min, b.max, -b.min});
  return {DType::kQint32, -bound, bound};
}

// Sets the output to the sums or products of two int32 tensors, broadcast.
absl::Status SetCombined(KernelContext& context, const Tensor& a,
                         const Tensor& b, bool multiplies, const Range& range) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          BroadcastShapes(a.shape(), b.shape()));
  TROUPE_ASSIGN_OR_RETURN(const Tensor x, Repeated(context, a, shape));
  TROUPE_ASSIGN_OR_RETURN(const Tensor y, Repeated(context, b, shape));
  TROUPE_ASSIGN_OR_RETURN(Tensor * z, context.AllocateOutput(0, shape));
  for (int64_t i = 0; i < z->size(); ++i) {
    const uint32_t left = x.data<uint32_t>()[i];
    const uint32_t right = y.data<uint32_t>()[i];
    z->data<uint32_t>()[i] = multiplies ? left * right : left + right;
  }
  return range.SetBounds(context);
}

absl::Status Mul(KernelContext& context) {
  Range ranges[2];
  Tensor factors[2];
  for (int i = 0; i < 2; ++i) {
    TROUPE_ASSIGN_OR_RETURN(ranges[i], OperandRange(context, i));
    TROUPE_ASSIGN_OR_RETURN(factors[i], LevelsOf(context, context.input(i)));
    const auto zero = static_cast<uint32_t>(ranges[i].UnclampedLevelOf(0));
    for (uint32_t& level : factors[i].flat<uint32_t>()) level -= zero;
  }
  return SetCombined(context, factors[0], factors[1], /*multiplies=*/true,
                     Range::OfProducts(ranges[0], ranges[1]));
}

// An operand's levels in the range of the sums. Those of a tensor follow from
// where its levels 0 and 1 go.
absl::StatusOr<Tensor> Term(const KernelContext& context, const Tensor& x,
                            const Range& from, const Range& to,
                            bool is_scalar) {
  TROUPE_ASSIGN_OR_RETURN(Tensor levels, LevelsOf(context, x));
  const int64_t first = to.UnclampedLevelOf(from.ValueOf(0));
  const auto step =
      static_cast<int32_t>(to.UnclampedLevelOf(from.ValueOf(1)) - first);
  for (int32_t& level : levels.flat<int32_t>()) {
    level = is_scalar
                ? to.LevelOf(from.ValueOf(level))
                : static_cast<int32_t>(std::clamp<int64_t>(
                      first + int64_t{level} * step, INT32_MIN, INT32_MAX));
  }
  return levels;
}

absl::Status Add(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Range a, OperandRange(context, 0));
  TROUPE_ASSIGN_OR_RETURN(const Range b, OperandRange(context, 1));
  const Range range = RangeOfSums(a, b, 1 << 14);
  const bool first_is_scalar = context.input(0).size() == 1;
  TROUPE_ASSIGN_OR_RETURN(const Tensor x, Term(context, context.input(0), a,
                                               range, first_is_scalar));
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor y, Term(context, context.input(1), b, range,
                           !first_is_scalar && context.input(1).size() == 1));
  return SetCombined(context, x, y, /*multiplies=*/false, range);
}

absl::Status BiasAdd(KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(context.input(0), 2, "input"));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(1), {context.input(0).shape().back()}, "bias"));
  Range ranges[2];
  Tensor terms[2];
  for (int i = 0; i < 2; ++i) {
    TROUPE_ASSIGN_OR_RETURN(ranges[i], OperandRange(context, i));
  }
  const Range range = RangeOfSums(ranges[0], ranges[1], 1 << 17);
  for (int i = 0; i < 2; ++i) {
    TROUPE_ASSIGN_OR_RETURN(terms[i],
                            ranges[i].Values(context, context.input(i)));
    TROUPE_ASSIGN_OR_RETURN(terms[i], range.Levels(context, terms[i]));
  }
  const auto zero = static_cast<uint32_t>(range.LevelOf(0));
  for (uint32_t& level : terms[1].flat<uint32_t>()) level += zero;
  return SetCombined(context, terms[0], terms[1], /*multiplies=*/false, range);
}

// Sums of products of 8-bit levels, each counted from its zero.
class ProductOfLevels : public Kernel {
 public:
  absl::Status Compute(KernelContext& context) final {
    Range ranges[2];
    Tensor factors[2];
    for (int i = 0; i < 2; ++i) {
      TROUPE_ASSIGN_OR_RETURN(ranges[i], OperandRange(context, i));
      TROUPE_ASSIGN_OR_RETURN(
          factors[i],
          Centered(context, context.input(i), ranges[i].UnclampedLevelOf(0)));
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor sums,
                            Multiplied(context, factors[0], factors[1]));
    TROUPE_ASSIGN_OR_RETURN(sums, Converted(context, sums, DType::kInt64));
    return SetQuantizedOutput(context, sums,
                              Range::OfProducts(ranges[0], ranges[1]));
  }

 private:
  virtual absl::StatusOr<Tensor> Multiplied(const KernelContext& context,
                                            const Tensor& a,
                                            const Tensor& b) const = 0;
};

class MatMul final : public ProductOfLevels {
 public:
  explicit MatMul(KernelSetup& setup)
      : transpose_a_(setup.attrs.Bool("transpose_a")),
        transpose_b_(setup.attrs.Bool("transpose_b")) {
    ExpectTypes(setup, {"T1", "T2"}, {DType::kQuint8});
    ExpectTypes(setup, {"Toutput"}, {DType::kQint32});
  }

 private:
  absl::StatusOr<Tensor> Multiplied(const KernelContext& context,
                                    const Tensor& a,
                                    const Tensor& b) const override {
    TROUPE_RETURN_IF_ERROR(ExpectRank(a, 2, "a"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(b, 2, "b"));
    for (const int min : {2, 4}) {
      if (!(context.input(min).scalar<float>() <
            context.input(min + 1).scalar<float>()))
        return InvalidArgument("each operand's max must be above its min");
    }
    const MatrixStacks stacks = {a, b, transpose_a_, transpose_b_};
    TROUPE_ASSIGN_OR_RETURN(const Shape shape, stacks.ProductShape());
    TROUPE_ASSIGN_OR_RETURN(Tensor product, context.Allocate(a.dtype(), shape));
    TROUPE_RETURN_IF_ERROR(stacks.MultiplyInto(context, product));
    return product;
  }

  const bool transpose_a_;
  const bool transpose_b_;
};

class Conv2D final : public ProductOfLevels {
 public:
  explicit Conv2D(KernelSetup& setup) : rule_(setup, 2) {
    ExpectTypes(setup, {"Tinput", "Tfilter"}, {DType::kQuint8});
    ExpectTypes(setup, {"out_type"}, {DType::kQint32});
  }

 private:
  absl::StatusOr<Tensor> Multiplied(const KernelContext& context,
                                    const Tensor& input,
                                    const Tensor& filter) const override {
    TROUPE_RETURN_IF_ERROR(ExpectRank(filter, 4, "filter"));
    TROUPE_ASSIGN_OR_RETURN(
        const Windows windows,
        rule_.Over(input.shape(), {filter.dim(0), filter.dim(1)}));
    xla::GeneralConvolution convolution(4);
    for (int axis = 1; axis <= 2; ++axis) {
      convolution.sliding.strides[axis] = windows.axes[axis].stride;
      convolution.sliding.dilations[axis] = windows.axes[axis].dilation;
      convolution.sliding.before[axis] = windows.axes[axis].pad_before;
      convolution.sliding.after[axis] = windows.axes[axis].pad_after;
    }
    return convolution.Of(context, input, filter);
  }

  const WindowRule rule_;
};

absl::Status Rectify(KernelContext& context, bool up_to_six) {
  TROUPE_ASSIGN_OR_RETURN(const Range range,
                          Range::Read(context, context.output_type(0), 1, 2));
  TROUPE_ASSIGN_OR_RETURN(Tensor levels, LevelsOf(context, context.input(0)));
  const int32_t low = range.LevelOf(0);
  const int32_t high = up_to_six ? range.LevelOf(6) : INT32_MAX;
  for (int32_t& level : levels.flat<int32_t>())
    level = std::min(std::max(level, low), high);
  return SetQuantizedOutput(context, levels, range);
}

absl::Status Relu(KernelContext& context) { return Rectify(context, false); }
absl::Status Relu6(KernelContext& context) { return Rectify(context, true); }

class Reshape final : public Kernel {
 public:
  explicit Reshape(KernelSetup& setup)
      : reshape_(setup, "Reshape", setup.attrs,
                 {setup.input_types[0], setup.input_types[1]},
                 {setup.input_types[0]}) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Range range,
                            Range::Read(context, context.output_type(0), 2, 3));
    TROUPE_ASSIGN_OR_RETURN(
        const std::vector<Tensor> reshaped,
        reshape_.Run(context, {context.input(0), context.input(1)}));
    return SetQuantizedOutput(context, reshaped[0], range);
  }

 private:
  InnerKernel reshape_;
};

// The result's range holds those of all the parts, and zero.
class Concat final : public Kernel {
 public:
  explicit Concat(KernelSetup& setup)
      : count_(static_cast<int>(setup.input_types.size() - 1) / 3),
        concat_(setup, "Concat", {},
                std::vector<DType>(count_ + 1, DType::kInt32),
                {DType::kInt32}) {
    ExpectTypes(setup, {"T"}, {DType::kQuint8, DType::kQint32});
  }

  absl::Status Compute(KernelContext& context) override {
    Range whole = {context.output_type(0), 0, -INFINITY};
    const auto range_of = [&](int part) {
      return Range::Read(context, whole.dtype, count_ + part,
                         2 * count_ + part);
    };
    for (int part = 1; part <= count_; ++part) {
      TROUPE_ASSIGN_OR_RETURN(const Range range, range_of(part));
      whole.min = std::min(whole.min, range.min);
      whole.max = std::max(whole.max, range.max);
    }
    if (LowestLevel(whole.dtype) < 0) {
      whole.max = std::max(-whole.min, std::fabs(whole.max));
      whole.min = -whole.max;
    }
    std::vector<Tensor> inputs(count_ + 1, context.input(0));
    for (int part = 1; part <= count_; ++part) {
      const Range range = *range_of(part);
      Tensor& levels = inputs[part];
      TROUPE_ASSIGN_OR_RETURN(levels, LevelsOf(context, context.input(part)));
      if (range.min == whole.min && range.max == whole.max) continue;
      TROUPE_ASSIGN_OR_RETURN(levels, range.Values(context, levels));
      TROUPE_ASSIGN_OR_RETURN(levels, whole.Levels(context, levels));
    }
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Tensor> joined,
                            concat_.Run(context, std::move(inputs)));
    return SetQuantizedOutput(context, joined[0], whole);
  }

 private:
  const int count_;
  InnerKernel concat_;
};

void ExpectBytesToWide(KernelSetup& setup) {
  ExpectTypes(setup, {"T1", "T2"}, {DType::kQuint8});
  ExpectTypes(setup, {"Toutput"}, {DType::kQint32});
}

void ExpectBiasTypes(KernelSetup& setup) {
  ExpectTypes(setup, {"T1", "T2"}, {DType::kQuint8, DType::kQint8});
  ExpectTypes(setup, {"out_type"}, {DType::kQint32});
}

void ExpectReluTypes(KernelSetup& setup) {
  ExpectTypes(setup, {"Tinput"}, {DType::kQuint8, DType::kQint32});
  ExpectTypes(setup, {"out_type"}, {setup.input_types[0]});
}

}  // namespace
}  // namespace quantized

void AddQuantizedArithmeticKernels(KernelRegistry& kernels) {
  using quantized::Checked;
  kernels.Add("QuantizedAdd",
              Checked(quantized::Add, quantized::ExpectBytesToWide));
  kernels.Add("QuantizedBiasAdd",
              Checked(quantized::BiasAdd, quantized::ExpectBiasTypes));
  kernels.Add("QuantizedConcat", KernelOf<quantized::Concat>());
  kernels.Add("QuantizedConv2D", KernelOf<quantized::Conv2D>());
  kernels.Add("QuantizedMatMul", KernelOf<quantized::MatMul>());
  kernels.Add("QuantizedMul",
              Checked(quantized::Mul, quantized::ExpectBytesToWide));
  kernels.Add("QuantizedRelu",
              Checked(quantized::Relu, quantized::ExpectReluTypes));
  kernels.Add("QuantizedRelu6",
              Checked(quantized::Relu6, quantized::ExpectReluTypes));
  kernels.Add("QuantizedReshape", KernelOf<quantized::Reshape>());
}

}  // namespace troupe
