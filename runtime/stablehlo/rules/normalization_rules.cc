// Softmax, the losses that are built on it, and batch normalisation.
#include "runtime/kernels/common/broadcast.h"
#include "runtime/stablehlo/rules/image_layout.h"

namespace troupe::hlo {
namespace {

// Both over the last axis.
struct Softmax {
  explicit Softmax(Value logits) {
    const Shape last = {logits.rank() - 1};
    const auto spread = [&](Value rows) {
      return BroadcastAlong(rows, logits.shape(), Axes(0, logits.rank() - 1));
    };
    const Value shifted =
        logits - spread(Reduce(Arithmetic::kMaximum, logits, last));
    const Value powers = Exp(shifted);
    const Value sums = Sum(powers, last);
    probabilities = powers / spread(sums);
    logarithms = shifted - spread(Log(sums));
  }

  Value probabilities;
  Value logarithms;
};

absl::Status CrossEntropy(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          BroadcastShapes(op.In(0).shape(), op.In(1).shape()));
  TROUPE_REQUIRE(shape.size() == 2 && NumElements(shape) > 0);
  const Softmax softmax(BroadcastTo(op.In(0), shape));
  return op.GiveValues({-Sum(op.In(1) * softmax.logarithms, {1}),
                        softmax.probabilities - op.In(1)});
}

absl::Status SparseCrossEntropy(OpContext& op) {
  const Value logits = op.In(0);
  const Value labels = op.Indices(1);
  TROUPE_REQUIRE(logits.rank() == 2 && logits.size() > 0 &&
                 labels.shape() == Shape{logits.dim(0)});
  op.CheckIndices(labels, logits.dim(1));
  const Value is_label =
      Equal(Iota(op.builder(), {DType::kInt64, logits.shape()}, 1),
            Reshape(labels, {logits.dim(0), 1}));
  const Softmax softmax(logits);
  return op.GiveValues(
      {-Sum(Select(is_label, softmax.logarithms, Number(logits, 0)), {1}),
       softmax.probabilities - Convert(is_label, logits.dtype())});
}

// An image with channels last, and what sums over its pixels need.
struct Batch {
  Value SumOfPixels(Value x) const { return Sum(x, Axes(0, x.rank() - 1)); }

  ChannelOrder order;
  Value image;
  double pixels;
};

// Inputs [first, end) must have a value for each channel.
absl::StatusOr<Batch> BatchOf(const OpContext& op, int input, int first,
                              int end) {
  TROUPE_ASSIGN_OR_RETURN(const ChannelOrder order,
                          ReadAsKernel<ChannelOrder>(op));
  const Value image = ChannelsLast(order, op.In(input));
  TROUPE_REQUIRE((image.rank() == 4 || image.rank() == 5) && image.size() > 0);
  const int64_t channels = image.shape().back();
  for (int i = first; i < end; ++i)
    TROUPE_REQUIRE(op.In(i).shape() == Shape{channels});
  const int64_t pixels = image.size() / channels;
  return Batch{order, image, static_cast<double>(pixels)};
}

absl::Status BatchNorm(OpContext& op) {
  const bool is_training = op.attrs().Bool("is_training");
  const double factor = op.attrs().Float("exponential_avg_factor");
  TROUPE_ASSIGN_OR_RETURN(
      const Batch batch, BatchOf(op, 0, 1, is_training && factor == 1 ? 3 : 5));
  Value mean = op.In(3);
  Value variance = op.In(4);
  Value running_mean = mean;
  Value running_variance = variance;
  if (is_training) {
    mean = batch.SumOfPixels(batch.image) / batch.pixels;
    const Value centred = batch.image - mean;
    variance = batch.SumOfPixels(centred * centred) / batch.pixels;
    const auto averaged = [&](Value old, Value now) {
      return factor == 1 ? now : old * (1 - factor) + now * factor;
    };
    running_mean = averaged(running_mean, mean);
    running_variance =
        averaged(running_variance,
                 variance * (batch.pixels / std::max(batch.pixels - 1, 1.0)));
  }
  const Value gain = op.In(1) * Rsqrt(variance + op.attrs().Float("epsilon"));
  std::vector<Value> outputs = {
      InNodeOrder(batch.order, (batch.image - mean) * gain + op.In(2)),
      running_mean, running_variance, mean, variance};
  outputs.resize(op.num_outputs(), Number(mean, 0));
  return op.GiveValues(outputs);
}

absl::Status BatchNormGrad(OpContext& op) {
  TROUPE_REQUIRE(op.In(0).shape() == op.In(1).shape());
  TROUPE_ASSIGN_OR_RETURN(const Batch batch, BatchOf(op, 1, 2, 5));
  Value gradient = ChannelsLast(batch.order, op.In(0));
  const Value inverse = Rsqrt(op.In(4) + op.attrs().Float("epsilon"));
  const Value normalized = (batch.image - op.In(3)) * inverse;
  const Value of_offset = batch.SumOfPixels(gradient);
  const Value of_scale = batch.SumOfPixels(gradient * normalized);
  // In training, the statistics depend on the image too.
  if (op.attrs().Bool("is_training"))
    gradient = gradient - (of_offset + normalized * of_scale) / batch.pixels;
  const Value nothing =
      op.builder().Constant(Tensor::Vector(std::vector<float>()));
  return op.GiveValues(
      {InNodeOrder(batch.order, gradient * (op.In(2) * inverse)), of_scale,
       of_offset, nothing, nothing});
}

}  // namespace

void AddNormalizationRules(Rules& rules) {
  const auto add_softmax = [&](const char* name, Value Softmax::*result) {
    rules.Add(name, {[=](OpContext& op) {
                       TROUPE_REQUIRE(op.In(0).rank() > 0);
                       return op.Give(Softmax(op.In(0)).*result);
                     },
                     true});
  };
  add_softmax("Softmax", &Softmax::probabilities);
  add_softmax("LogSoftmax", &Softmax::logarithms);
  rules.Add("SoftmaxCrossEntropyWithLogits", {CrossEntropy, true});
  rules.Add("SparseSoftmaxCrossEntropyWithLogits", {SparseCrossEntropy, true});
  rules.Add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
            {BatchNorm, true});
  rules.Add("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
            {BatchNormGrad, true});
}

}  // namespace troupe::hlo
