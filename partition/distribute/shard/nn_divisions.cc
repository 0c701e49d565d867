// How the ops that treat each image, row or matrix apart are divided.
#include <algorithm>

#include "partition/distribute/shard/division_rules.h"
#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {
namespace {

// A letter for each input, and for each output, of an op whose batch is the
// first axis: 'r' for rows, 't' for rows after an axis of time, 's' for a shape
// that starts with their number, '+' for a sum over them, 'o' for a share's own
// statistic, and '.' for the rest.
bool DivideFirstAxis(DivisionContext& context, absl::string_view inputs,
                     absl::string_view outputs) {
  if (context.axis() > 1 || context.leader() >= std::ssize(inputs) ||
      inputs[context.leader()] != (context.axis() == 0 ? 'r' : 't'))
    return false;
  for (int i = 0;
       i < std::min<int64_t>(context.num_inputs(), std::ssize(inputs)); ++i) {
    if (inputs[i] == 'r') context.TakeRows(i, 0);
    if (inputs[i] == 't') context.TakeRows(i, 1);
    if (inputs[i] == 's') context.Take(i, Sharding::Sizes(0));
  }
  for (int i = 0; i < context.num_outputs(); ++i) {
    if (outputs[i] == 'r') context.GiveRows(i, 0);
    if (outputs[i] == 't') context.GiveRows(i, 1);
    if (outputs[i] == '+') context.Give(i, Sharding::Partial());
    if (outputs[i] == 'o') context.Give(i, Sharding::Own());
  }
  return true;
}

// The first `kInputs` inputs, and all outputs, have the batch first.
template <int kInputs>
bool DivideExamples(DivisionContext& context) {
  return DivideFirstAxis(context, std::string(kInputs, 'r'), "rr");
}

// A window may also slide along the batch.
bool WindowKeepsBatch(const DivisionContext& context) {
  const std::vector<int64_t>& window = context.attrs().Ints("ksize");
  const std::vector<int64_t>& strides = context.attrs().Ints("strides");
  return !window.empty() && !strides.empty() && window[0] == 1 &&
         strides[0] == 1;
}

template <int kInputs>
bool DividePool(DivisionContext& context) {
  return WindowKeepsBatch(context) && DivideExamples<kInputs>(context);
}

bool DivideAvgPoolGrad(DivisionContext& context) {
  return WindowKeepsBatch(context) && DivideFirstAxis(context, "sr", "r");
}

bool DivideInputGradient(DivisionContext& context) {
  // Two sizes are those of the image alone.
  const bool lists_batch = context.ShapeOf(0) != PartialShape(Shape{2});
  return context.ShapeOf(0).IsFullyKnown() &&
         DivideFirstAxis(context, lists_batch ? "s.r" : "..r", "r");
}

bool DivideInputGradientOfImage(DivisionContext& context) {
  return DivideFirstAxis(context, "r.r", "r");
}

bool DivideFilterGradient(DivisionContext& context) {
  return DivideFirstAxis(context, "r.r", "+");
}

bool IsChannelAxis(const DivisionContext& context) {
  return context.axis() == (context.attrs().String("data_format") == "NCHW"
                                ? 1
                                : context.Rank(0) - 1);
}

template <bool kIsGradient>
bool DivideBiasAdd(DivisionContext& context) {
  if (context.leader() != 0 || IsChannelAxis(context)) return false;
  context.TakeRows(0, context.axis());
  if (kIsGradient) {
    context.Give(0, Sharding::Partial());
  } else {
    context.GiveRows(0, context.axis());
  }
  return true;
}

bool DivideBatchNorm(DivisionContext& context) {
  return DivideFirstAxis(
      context, "r", context.attrs().Bool("is_training") ? "rooooo" : "r.....");
}

// In training it must see the same rows as the op that took the statistics.
bool DivideBatchNormGrad(DivisionContext& context) {
  return (!context.attrs().Bool("is_training") ||
          context.Input(3).held.is_own()) &&
         DivideFirstAxis(context, "rr", "r++..");
}

// The op works on the last `kAxes` axes of input 0.
template <int kAxes>
bool DivideLeadingAxes(DivisionContext& context) {
  return context.axis() < context.Rank(0) - kAxes && LeaveRows(context);
}

// The axes before the matrices' two are paired as in an element-wise op.
bool DivideSolve(DivisionContext& context) {
  return context.axis() < context.Rank(context.leader()) - 2 &&
         DivideElementwise(context);
}

// Vectors that are not asked for are scalars.
bool DivideSpectra(DivisionContext& context) {
  if (context.attrs().Bool("compute_uv") || context.attrs().Bool("compute_v"))
    return DivideLeadingAxes<2>(context);
  if (context.axis() >= context.Rank(0) - 2) return false;
  context.TakeRows(0, context.axis());
  context.GiveRows(0, context.axis());
  return true;
}

// Each place in a block gets a copy of the batch.
template <bool kSpreads>
bool DivideSpaceAndBatch(DivisionContext& context) {
  const std::optional<Shape> block = context.Ints(1);
  const int64_t places = block ? NumElements(*block) : 0;
  if (context.leader() != 0 || context.axis() != 0 || places < 1 ||
      (!kSpreads && context.groups() % places != 0))
    return false;
  context.TakeRows(0, 0);
  context.Give(
      0, Sharding::Rows(0, kSpreads ? MultiplyDims(context.groups(), places)
                                    : context.groups() / places));
  return true;
}

}  // namespace

void AddNnDivisions(DivisionRuleBook& rules) {
  rules.rows.Add(
      "Conv2D Conv3D DepthToSpace DepthwiseConv2dNative Dilation2D "
      "ExtractImagePatches ExtractVolumePatches LRN Multinomial ResizeArea "
      "ResizeBicubic ResizeBilinear ResizeNearestNeighbor "
      "ResizeNearestNeighborGrad ScaleAndTranslate SpaceToDepth "
      "StatelessMultinomial",
      DivideExamples<1>);
  rules.rows.Add(
      "DrawBoundingBoxes DrawBoundingBoxesV2 "
      "ImageProjectiveTransformV2 ImageProjectiveTransformV3 InTopK InTopKV2 "
      "LowerBound ResizeBicubicGrad ResizeBilinearGrad ScaleAndTranslateGrad "
      "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits "
      "UpperBound",
      DivideExamples<2>);
  rules.rows.Add("Mfcc", DivideExamples<1>);
  rules.rows.Add("BlockLSTM BlockLSTMV2", [](DivisionContext& context) {
    return DivideFirstAxis(context, ".trr", "ttttttt");
  });
  rules.rows.Add("BlockLSTMGrad BlockLSTMGradV2", [](DivisionContext& context) {
    return DivideFirstAxis(context, ".trr.....ttttttttt", "trr+++++");
  });
  rules.rows.Add("LSTMBlockCell", [](DivisionContext& context) {
    return DivideFirstAxis(context, "rrr", "rrrrrrr");
  });
  rules.rows.Add("LSTMBlockCellGrad", [](DivisionContext& context) {
    return DivideFirstAxis(context, "rrr.....rrrrrrrr", "rr+++");
  });
  rules.rows.Add("GRUBlockCell GRUBlockCellGrad", [](DivisionContext& context) {
    return DivideFirstAxis(context, "rr....rrrr", "rrrr");
  });
  rules.rows.Add("LRNGrad", DivideExamples<3>);
  rules.rows.Add("AvgPool AvgPool3D MaxPool MaxPool3D", DividePool<1>);
  rules.rows.Add("MaxPool3DGrad MaxPool3DGradGrad MaxPoolGrad MaxPoolGradGrad",
                 DividePool<3>);
  rules.rows.Add("AvgPool3DGrad AvgPoolGrad", DivideAvgPoolGrad);
  rules.rows.Add(
      "Conv2DBackpropInput Conv3DBackpropInputV2 "
      "DepthwiseConv2dNativeBackpropInput",
      DivideInputGradient);
  rules.rows.Add(
      "Conv2DBackpropInputV2 Conv3DBackpropInput Dilation2DBackpropInput",
      DivideInputGradientOfImage);
  rules.rows.Add(
      "Conv2DBackpropFilter Conv2DBackpropFilterV2 Conv3DBackpropFilter "
      "Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter "
      "Dilation2DBackpropFilter",
      DivideFilterGradient);
  rules.rows.Add("BiasAdd BiasAddV1", DivideBiasAdd</*kIsGradient=*/false>);
  rules.rows.Add("BiasAddGrad", DivideBiasAdd</*kIsGradient=*/true>);
  rules.rows.Add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
                 DivideBatchNorm);
  rules.rows.Add("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
                 DivideBatchNormGrad);
  rules.rows.Add("DecodePaddedRaw DecodeRaw FakeQuantWithMinMaxVars",
                 DivideLeadingAxes<0>);
  rules.rows.Add(
      "AdjustHue AdjustSaturation FFT HSVToRGB IFFT IRFFT LogSoftmax "
      "NthElement RFFT RGBToHSV Softmax TopK TopKV2",
      DivideLeadingAxes<1>);
  rules.rows.Add(
      "Cholesky FFT2D IFFT2D IRFFT2D LogMatrixDeterminant MatrixBandPart "
      "MatrixDeterminant MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 "
      "MatrixInverse Qr RFFT2D",
      DivideLeadingAxes<2>);
  rules.rows.Add("AdjustContrastv2 EncodePng FFT3D IFFT3D IRFFT3D RFFT3D",
                 DivideLeadingAxes<3>);
  rules.rows.Add("Lu MatrixExponential MatrixLogarithm MatrixSquareRoot",
                 DivideLeadingAxes<2>);
  rules.rows.Add("Eig SelfAdjointEigV2 Svd", DivideSpectra);
  rules.rows.Add(
      "BandedTriangularSolve MatrixSolve MatrixSolveLs MatrixTriangularSolve "
      "TridiagonalMatMul TridiagonalSolve",
      DivideSolve);
  rules.rows.Add("BatchToSpaceND", DivideSpaceAndBatch</*kSpreads=*/false>);
  rules.rows.Add("SpaceToBatchND", DivideSpaceAndBatch</*kSpreads=*/true>);
}

}  // namespace troupe
