#include "runtime/io/image/codecs.h"

namespace troupe {

absl::Status CheckImageSize(const ImageHeader& header) {
  const double samples = static_cast<double>(header.frames) *
                         static_cast<double>(header.height) *
                         static_cast<double>(header.width) * header.channels;
  if (samples < kImageSampleLimit) return absl::OkStatus();
  return InvalidArgument(
      "the ", ImageFormatName(header.format), " image is too large: it claims ",
      header.frames > 1 ? absl::StrCat(header.frames, " frames of ") : "",
      header.width, " by ", header.height, " pixels in ", header.channels,
      " channels, and the limit is ", kImageSampleLimit - 1, " values in all");
}

absl::Status DamagedImage(ImageFormat format, absl::string_view cause) {
  return InvalidArgument("the ", ImageFormatName(format),
                         " image cannot be read: ", cause);
}

absl::Status JumpGuard::Run(absl::FunctionRef<void()> calls) {
  if (setjmp(start_) == 0) calls();
  return error_;
}

void JumpGuard::Escape() { std::longjmp(start_, 1); }

absl::Status EncodedImage::Append(const unsigned char* data, size_t size) {
  if (static_cast<int64_t>(bytes.size() + size) > max_bytes) {
    return ResourceExhausted("the encoded image takes more than the ",
                             max_bytes, " bytes that there is room for");
  }
  bytes.append(reinterpret_cast<const char*>(data), size);
  return absl::OkStatus();
}

}  // namespace troupe
