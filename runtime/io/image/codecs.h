// What image.cc asks of each format, and what the formats share.
#ifndef TROUPE_RUNTIME_IO_IMAGE_CODECS_H_
#define TROUPE_RUNTIME_IO_IMAGE_CODECS_H_

#include <csetjmp>
#include <string>

#include "absl/functional/function_ref.h"
#include "runtime/core/status.h"
#include "runtime/io/image/image.h"

namespace troupe {

absl::StatusOr<ImageHeader> ReadJpegHeader(absl::string_view bytes);
absl::StatusOr<ImageHeader> ReadPngHeader(absl::string_view bytes);
absl::StatusOr<ImageHeader> ReadGifHeader(absl::string_view bytes);
absl::StatusOr<ImageHeader> ReadBmpHeader(absl::string_view bytes);

struct DecodeRequest {
  absl::string_view bytes;
  const ImageDecoding& options;
  Allocator& allocator;
  const StopSignal& stop;
};

// A decoder whose library cannot make the wanted channels gives the file's own,
// in uint8, and DecodeImage converts them.
absl::StatusOr<Tensor> DecodeJpeg(const DecodeRequest& request);
absl::StatusOr<Tensor> DecodePng(const DecodeRequest& request);
absl::StatusOr<Tensor> DecodeGif(const DecodeRequest& request);
absl::StatusOr<Tensor> DecodeBmp(const DecodeRequest& request);

// Refuses what reaches kImageSampleLimit.
absl::Status CheckImageSize(const ImageHeader& header);

absl::Status DamagedImage(ImageFormat format, absl::string_view cause);
inline constexpr char kImageIsCutShort[] = "it is cut short";

// libjpeg and libpng leave a failed call by longjmp, which runs no destructors.
// So neither the function given to Run nor a callback that calls Escape may
// hold an object that has one while it does so.
class JumpGuard {
 public:
  absl::Status Run(absl::FunctionRef<void()> calls);

  // Keeps the first error, for Run to return.
  void Note(const absl::Status& error) { error_.Update(error); }
  void EscapeIfFailed() {
    if (!error_.ok()) Escape();
  }
  [[noreturn]] void Escape();

 private:
  std::jmp_buf start_;
  absl::Status error_;
};

// What an encoder has written.
struct EncodedImage {
  absl::Status Append(const unsigned char* data, size_t size);

  int64_t max_bytes;
  std::string bytes;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_IMAGE_CODECS_H_
