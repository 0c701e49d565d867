// Convolutions, pooling, normalisation and losses.
#include <bit>

#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {
namespace {

bool ChannelsFirst(const ShapeContext& context) {
  return context.attrs().String("data_format").starts_with("NC");
}

// Such a layout has an axis more than these rules expect.
bool IsVectorized(const ShapeContext& context) {
  return context.attrs().String("data_format") == "NCHW_VECT_C";
}

int64_t At(const std::vector<int64_t>& values, size_t index,
           int64_t otherwise) {
  return index < values.size() ? values[index] : otherwise;
}

// How many places a window takes along `axis`, which has this size.
int64_t WindowCount(const ShapeContext& context, int axis, int64_t size,
                    int64_t window) {
  const Attributes& attrs = context.attrs();
  const int64_t stride = At(attrs.Ints("strides"), axis, 0);
  if (size < 0 || stride < 1) return kUnknown;
  const std::string padding = attrs.String("padding");
  if (padding == "SAME") return size / stride + (size % stride != 0 ? 1 : 0);
  if (padding == "EXPLICIT") {
    for (const int side : {0, 1})
      size = AddDims(
          size, At(attrs.Ints("explicit_paddings"), 2 * axis + side, kUnknown));
  }
  if (window < 1) return kUnknown;
  const int64_t reach =
      MultiplyDims(window - 1, At(attrs.Ints("dilations"), axis, 1));
  return reach < 0 || size <= reach ? kUnknown
                                    : (size - reach - 1) / stride + 1;
}

template <int kRank, bool kDepthwise = false>
void Convolution(ShapeContext& context) {
  if (IsVectorized(context) || context.Input(0).rank() > kRank) return;
  Shape dims = context.Dims(0, kRank);
  const Shape filter = context.Dims(1, kRank);
  const bool channels_first = ChannelsFirst(context);
  for (int spatial = 0; spatial < kRank - 2; ++spatial) {
    const int axis = spatial + (channels_first ? 2 : 1);
    dims[axis] = WindowCount(context, axis, dims[axis], filter[spatial]);
  }
  int64_t& channels = dims[channels_first ? 1 : kRank - 1];
  const int64_t filter_depth = filter[kRank - 2];
  if (kDepthwise) {
    channels =
        MultiplyDims(context.SameDim(channels, filter_depth), filter.back());
  } else {
    if (channels > 0 && filter_depth > 0 && channels % filter_depth != 0)
      context.Fail(InvalidArgument("the input's ", channels,
                                   " channels are no multiple of the filter's ",
                                   filter_depth));
    channels = filter.back();
  }
  context.SetDims(0, std::move(dims));
}

template <int kRank>
void Pool(ShapeContext& context) {
  if (IsVectorized(context)) return;
  Shape dims = context.Dims(0, kRank);
  for (int axis = 0; axis < kRank; ++axis) {
    const int64_t window = At(context.attrs().Ints("ksize"), axis, kUnknown);
    const bool is_untouched =
        axis == 0 ||
        (axis == (ChannelsFirst(context) ? 1 : kRank - 1) && window == 1);
    if (!is_untouched)
      dims[axis] = WindowCount(context, axis, dims[axis], window);
  }
  for (int i = 0; i < context.num_outputs(); ++i) context.SetDims(i, dims);
}

// Conv2DBackpropInput may be told only the height and width.
template <int kInput, int kRank>
void SizesOfRank(ShapeContext& context) {
  const PartialShape sizes = context.AsShape(kInput);
  context.SetDims(
      0, sizes.rank() == kRank ? sizes.dims() : Shape(kRank, kUnknown));
}

int ChannelAxis(const ShapeContext& context, int rank) {
  return ChannelsFirst(context) ? 1 : rank - 1;
}

void BiasAdd(ShapeContext& context) {
  Shape dims = context.Input(0).dims();
  if (dims.size() < 2) return;
  int64_t& channels = dims[ChannelAxis(context, context.Input(0).rank())];
  channels = context.SameDim(channels, context.Dims(1, 1)[0]);
  context.SetDims(0, std::move(dims));
}

void BiasAddGrad(ShapeContext& context) {
  const PartialShape& input = context.Input(0);
  context.SetDims(
      0, {input.rank() < 2 ? kUnknown
                           : input.dims()[ChannelAxis(context, input.rank())]});
}

// The outputs after the third are the kernel's own business.
template <int kScale>
void BatchNorm(ShapeContext& context) {
  context.Set(0, context.Input(0));
  for (const int output : {1, 2})
    context.SetDims(output, context.Dims(kScale, 1));
}

void CrossEntropy(ShapeContext& context) {
  const PartialShape both =
      context.Broadcast(context.Input(0), context.Input(1));
  const Shape dims = both.rank() == 2 ? both.dims() : Shape(2, kUnknown);
  context.SetDims(0, {dims[0]});
  context.SetDims(1, dims);
}

void SparseCrossEntropy(ShapeContext& context) {
  Shape dims = context.Dims(0, 2);
  dims[0] = context.SameDim(dims[0], context.Dims(1, 1)[0]);
  context.SetDims(0, {dims[0]});
  context.SetDims(1, dims);
}

void TopK(ShapeContext& context) {
  Shape dims = context.Input(0).dims();
  if (dims.empty()) return;
  dims.back() =
      context.num_inputs() > 1 ? context.AsDim(1) : context.attrs().Int("k");
  for (const int output : {0, 1}) context.SetDims(output, dims);
}

template <bool kToDepth>
void MoveBetweenSpaceAndDepth(ShapeContext& context) {
  if (IsVectorized(context)) return;
  const int64_t block = context.attrs().Int("block_size");
  Shape dims = context.Dims(0, 4);
  for (int axis = 1; axis < 4; ++axis) {
    const bool is_depth = axis == ChannelAxis(context, 4);
    const int64_t factor = is_depth ? MultiplyDims(block, block) : block;
    if (is_depth == kToDepth) {
      dims[axis] = MultiplyDims(dims[axis], factor);
    } else {
      dims[axis] =
          dims[axis] >= 0 && factor > 0 ? dims[axis] / factor : kUnknown;
    }
  }
  context.SetDims(0, std::move(dims));
}

template <bool kToBatch>
void MoveBetweenSpaceAndBatch(ShapeContext& context) {
  if (context.Input(0).rank() < 1) return;
  Shape dims = context.Input(0).dims();
  const std::optional<Shape> blocks = context.Ints(1);
  const std::optional<Shape> margins = context.Ints(2);
  const int64_t volume = blocks ? NumElements(*blocks) : kUnknown;
  if (volume < 1 || blocks->size() >= dims.size())
    return context.SetDims(0, Shape(dims.size(), kUnknown));
  if (dims[0] >= 0)
    dims[0] = kToBatch ? MultiplyDims(dims[0], volume) : dims[0] / volume;
  for (size_t i = 0; i < blocks->size(); ++i) {
    const int64_t margin =
        margins && margins->size() == 2 * blocks->size()
            ? AddDims((*margins)[2 * i], (*margins)[2 * i + 1])
            : kUnknown;
    const int64_t padded = kToBatch ? AddDims(dims[i + 1], margin)
                                    : MultiplyDims(dims[i + 1], (*blocks)[i]);
    dims[i + 1] = padded < 0 || margin < 0 ? kUnknown
                  : kToBatch               ? padded / (*blocks)[i]
                                           : padded - margin;
  }
  context.SetDims(0, std::move(dims));
}

// Every output has the shape of the state, after that of any steps.
template <int kState, bool kHasSteps = false>
void RecurrentCell(ShapeContext& context) {
  Shape dims = context.Dims(kState, 2);
  const Shape x = context.Dims(kHasSteps ? 1 : 0, kHasSteps ? 3 : 2);
  dims[0] = context.SameDim(dims[0], x[x.size() - 2]);
  if (kHasSteps) dims.insert(dims.begin(), x[0]);
  for (int i = 0; i < context.num_outputs(); ++i) context.SetDims(i, dims);
}

void LstmSequenceGradient(ShapeContext& context) {
  for (int i = 0; i < context.num_outputs(); ++i)
    context.Set(i, context.Input(1 + i));
}

// The gradient of the gates has them side by side.
void LstmCellGradient(ShapeContext& context) {
  const Shape state = context.Dims(1, 2);
  context.SetDims(0, state);
  context.SetDims(1, {state[0], MultiplyDims(4, state[1])});
  for (int i = 2; i < 5; ++i) context.Set(i, context.Input(2 + i));
}

void GruCellGradient(ShapeContext& context) {
  const Shape state = context.Dims(1, 2);
  context.Set(0, context.Input(0));
  context.SetDims(1, state);
  context.SetDims(2, state);
  context.SetDims(3, {state[0], MultiplyDims(2, state[1])});
}

void Candidates(ShapeContext& context) {
  context.SetDims(0, {context.attrs().Int("num_sampled")});
  context.Set(1, context.Input(0));
  context.SetDims(2, {context.attrs().Int("num_sampled")});
}

void DecodedSound(ShapeContext& context) {
  context.SetDims(
      0, {std::max(context.attrs().Int("desired_samples"), kUnknown),
          std::max(context.attrs().Int("desired_channels"), kUnknown)});
  context.SetDims(1, {});
}

void Spectrogram(ShapeContext& context) {
  const Shape sound = context.Dims(0, 2);
  const int64_t size = context.attrs().Int("window_size");
  const int64_t stride = context.attrs().Int("stride");
  if (size < 2 || size > INT32_MAX || stride < 1) return;
  const int64_t windows = sound[0] < 0      ? kUnknown
                          : sound[0] < size ? 0
                                            : 1 + (sound[0] - size) / stride;
  context.SetDims(
      0, {sound[1], windows,
          static_cast<int64_t>(std::bit_ceil<uint64_t>(size)) / 2 + 1});
}

void Cepstrum(ShapeContext& context) {
  Shape dims = context.Dims(0, 3);
  dims[2] = std::max(context.attrs().Int("dct_coefficient_count"), kUnknown);
  context.SetDims(0, std::move(dims));
}

}  // namespace

void AddNnRules(ShapeRules& rules) {
  rules.Add(
      "LRN LRNGrad LogSoftmax MaxPool3DGrad MaxPoolGrad MaxPoolGradV2 Softmax",
      ShapeOfInput<0>);
  rules.Add("Conv2D", Convolution<4>);
  rules.Add("DepthwiseConv2dNative", Convolution<4, /*kDepthwise=*/true>);
  rules.Add("Conv3D", Convolution<5>);
  rules.Add("AvgPool MaxPool MaxPoolWithArgmax", Pool<4>);
  rules.Add("AvgPool3D MaxPool3D", Pool<5>);
  rules.Add(
      "AvgPoolGrad Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput",
      SizesOfRank<0, 4>);
  rules.Add("Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter",
            SizesOfRank<1, 4>);
  rules.Add("AvgPool3DGrad Conv3DBackpropInputV2", SizesOfRank<0, 5>);
  rules.Add("Conv3DBackpropFilterV2", SizesOfRank<1, 5>);
  rules.Add("BiasAdd BiasAddV1", BiasAdd);
  rules.Add("BiasAddGrad", BiasAddGrad);
  rules.Add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", BatchNorm<1>);
  rules.Add("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
            BatchNorm<2>);
  rules.Add("SoftmaxCrossEntropyWithLogits", CrossEntropy);
  rules.Add("SparseSoftmaxCrossEntropyWithLogits", SparseCrossEntropy);
  rules.Add("FractionalMaxPoolGrad MaxPoolGradWithArgmax", ShapeOfInput<0>);
  rules.Add("GRUBlockCell LSTMBlockCell", RecurrentCell<1>);
  rules.Add("BlockLSTM BlockLSTMV2", RecurrentCell<2, /*kHasSteps=*/true>);
  rules.Add("BlockLSTMGrad BlockLSTMGradV2", LstmSequenceGradient);
  rules.Add("LSTMBlockCellGrad", LstmCellGradient);
  rules.Add("GRUBlockCellGrad", GruCellGradient);
  rules.Add(
      "AllCandidateSampler FixedUnigramCandidateSampler "
      "LearnedUnigramCandidateSampler LogUniformCandidateSampler "
      "ThreadUnsafeUnigramCandidateSampler UniformCandidateSampler",
      Candidates);
  rules.Add("DecodeWav", DecodedSound);
  rules.Add("AudioSpectrogram", Spectrogram);
  rules.Add("Mfcc", Cepstrum);
  rules.Add(
      "AudioSummaryV2 EncodeWav HistogramSummary ImageSummary MergeSummary "
      "ScalarSummary TensorSummaryV2",
      ScalarShape);
  rules.Add("L2Loss", ScalarShape);
  rules.Add("InTopK InTopKV2", ShapeOfInput<1>);
  rules.Add("TopK TopKV2", TopK);
  rules.Add("DepthToSpace", MoveBetweenSpaceAndDepth</*kToDepth=*/false>);
  rules.Add("SpaceToDepth", MoveBetweenSpaceAndDepth</*kToDepth=*/true>);
  rules.Add("BatchToSpaceND", MoveBetweenSpaceAndBatch</*kToBatch=*/false>);
  rules.Add("SpaceToBatchND", MoveBetweenSpaceAndBatch</*kToBatch=*/true>);
}

}  // namespace troupe
