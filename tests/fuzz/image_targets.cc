// The target that reads images, starting from those in the recorded cases.

#include <zlib.h>

#include <vector>

#include "runtime/io/image/image.h"
#include "runtime/kernels/image/fit_image.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/target_support.h"
#include "tests/support/recorded_cases.h"

namespace troupe {
namespace {

// By format, so that each is tried as often.
std::map<ImageFormat, std::vector<std::string>> RecordedImages() {
  std::map<ImageFormat, std::vector<std::string>> images;
  const pb::RecordedCases recorded = ReadRecordedCases("ops/pictures").value();
  for (const pb::RecordedCases::Case& one : recorded.cases()) {
    for (const pb::NodeDef& node : one.graph().node()) {
      if (!node.attr().contains("value")) continue;
      for (const auto& file : node.attr().at("value").tensor().string_val()) {
        if (const auto format = ImageFormatOf(file); format.ok())
          images[*format].push_back(file);
      }
    }
  }
  return images;
}

// A chunk is its data's length, a name, the data and a checksum of those two.
void RepairPngChecksums(std::string& file) {
  for (size_t at = 8; at + 12 <= file.size();) {
    size_t length = 0;
    for (int i = 0; i < 4; ++i)
      length = length << 8 | static_cast<uint8_t>(file[at++]);
    if (at + length + 8 > file.size()) return;
    const uLong sum =
        crc32_z(0, reinterpret_cast<const Bytef*>(&file[at]), length + 4);
    at += length + 4;
    for (int shift = 24; shift >= 0; shift -= 8)
      file[at++] = static_cast<char>(sum >> shift);
  }
}

ImageDecoding ChooseDecoding(Choices& choices) {
  ImageDecoding options = {.channels = choices.Among({0, 1, 3, 4}),
                           .all_frames = choices.OneIn(2),
                           .keep_16_bits = choices.OneIn(2),
                           .as_tensorflow = choices.OneIn(2)};
  options.jpeg = {.shrink = choices.Among({1, 1, 2, 4, 8}),
                  .smooth_chroma = choices.OneIn(2),
                  .accurate_dct = choices.OneIn(2),
                  .recover = choices.OneIn(2),
                  .least_part = choices.Among({0.0F, 1.0F})};
  if (choices.OneIn(3)) {
    options.jpeg.window = {choices.Below(18), choices.Below(18),
                           choices.Below(5), choices.Below(5)};
  }
  return options;
}

}  // namespace

FuzzTarget ImageTarget(const std::string& /*folder*/) {
  return [originals = RecordedImages()](Choices& choices) -> absl::Status {
    const auto& [format, files] = choices.From(originals);
    std::string file = choices.From(files);
    for (int left = ChooseChangeCount(choices); left > 0; --left)
      MutateBytes(choices, file);
    if (format == ImageFormat::kPng) RepairPngChecksums(file);

    Allocator allocator(1 << 22);
    if (choices.OneIn(4)) {
      TROUPE_ASSIGN_OR_RETURN(
          Tensor batch,
          Tensor::Allocate(DType::kFloat,
                           {1, 1 + choices.Below(24), 1 + choices.Below(24),
                            choices.Among({1, 3, 4})}));
      TROUPE_RETURN_IF_ERROR(FitImage(file, batch, 0, allocator));
      for (const float value : batch.flat<float>()) {
        if (!(value >= 0 && value <= 255))
          return Internal("a fitted pixel is ", value);
      }
      return absl::OkStatus();
    }
    const ImageDecoding options = ChooseDecoding(choices);
    TROUPE_ASSIGN_OR_RETURN(const Tensor image,
                            DecodeImage(file, options, allocator));
    if (!ReadImageHeader(file).ok() && !options.jpeg.recover)
      return Internal("an image without a header was decoded");
    if (options.channels != 0 && image.shape().back() != options.channels)
      return Internal("an image has other channels than were asked for");
    // Whatever a decoder leaves unwritten differs in a second tensor.
    TROUPE_ASSIGN_OR_RETURN(Tensor used, allocator.Copy(image));
    for (size_t i = 0; i < used.bytes(); ++i) used.raw()[i] ^= 1;
    used.Reset();
    TROUPE_ASSIGN_OR_RETURN(const Tensor again,
                            DecodeImage(file, options, allocator));
    if (!std::equal(image.raw(), image.raw() + image.bytes(), again.raw()))
      return Internal("an image was decoded in two ways");
    return CheckTensor(image);
  };
}

}  // namespace troupe
