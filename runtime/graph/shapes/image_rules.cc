// Decoding, resizing, warping and colouring images.
#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {
namespace {

// The height and width that an input gives.
Shape SidesIn(const ShapeContext& context, int input) {
  const PartialShape size = context.AsShape(input);
  return size.rank() == 2 ? size.dims() : Shape(2, kUnknown);
}

template <int kSize>
void Resize(ShapeContext& context) {
  const Shape image = context.Dims(0, 4);
  const Shape sides = SidesIn(context, kSize);
  context.SetDims(0, {image[0], sides[0], sides[1], image[3]});
}

void CropsOfImages(ShapeContext& context) {
  const Shape sides = SidesIn(context, 3);
  const PartialShape& owners = context.Input(2);
  context.SetDims(0, {owners.rank() == 1 ? owners.dims()[0] : kUnknown,
                      sides[0], sides[1], context.Dims(0, 4)[3]});
}

void DecodedImage(ShapeContext& context) {
  // Such a result has an axis more if the file is a GIF.
  if (context.attrs().Bool("expand_animations")) return;
  const int64_t channels = context.attrs().Int("channels");
  const PartialShape window =
      context.num_inputs() > 1 ? context.AsShape(1) : PartialShape();
  const Shape sides =
      window.rank() == 4 ? DimRange(window.dims(), 2) : Shape(2, kUnknown);
  context.SetDims(0, JoinDims(sides, {channels > 0 ? channels : kUnknown}));
}

void DecodedFrames(ShapeContext& context) {
  context.SetDims(0, {kUnknown, kUnknown, kUnknown, 3});
}

void EncodedImages(ShapeContext& context) {
  const PartialShape& images = context.Input(0);
  if (images.rank() >= 3)
    context.SetDims(0, DimRange(images.dims(), 0, images.rank() - 3));
}

void SizeOfImage(ShapeContext& context) { context.SetDims(0, {3}); }

void SampledCrop(ShapeContext& context) {
  for (const int output : {0, 1}) context.SetDims(output, {3});
  context.SetDims(2, {1, 1, 4});
}

}  // namespace

void AddImageRules(ShapeRules& rules) {
  rules.Add(
      "AdjustContrastv2 AdjustHue AdjustSaturation DrawBoundingBoxes "
      "DrawBoundingBoxesV2 HSVToRGB RGBToHSV",
      ShapeOfInput<0>);
  rules.Add(
      "ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor "
      "ResizeNearestNeighborGrad ScaleAndTranslate",
      Resize<1>);
  rules.Add("ImageProjectiveTransformV2 ImageProjectiveTransformV3", Resize<2>);
  rules.Add("CropAndResize", CropsOfImages);
  rules.Add("DecodeAndCropJpeg DecodeBmp DecodeImage DecodeJpeg DecodePng",
            DecodedImage);
  rules.Add("DecodeGif", DecodedFrames);
  rules.Add("EncodeJpeg EncodeJpegVariableQuality EncodePng", EncodedImages);
  rules.Add("ExtractJpegShape", SizeOfImage);
  rules.Add(
      "SampleDistortedBoundingBox SampleDistortedBoundingBoxV2 "
      "StatelessSampleDistortedBoundingBox",
      SampledCrop);
}

}  // namespace troupe
