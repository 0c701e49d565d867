// GIFs, as TensorFlow composes them. The picture is as wide and as high as the
// widest and the highest frame. It starts black, and each frame is drawn over
// the one before, whatever that one says of its disposal.
#include <gif_lib.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/io/image/codecs.h"

namespace troupe {
namespace {

// A code of 12 bits stands for at most 4,096 pixels.
constexpr int64_t kMostGifPixelsInAByte = 4096;

// Reads a frame at a time. giflib's own DGifSlurp would allocate whatever each
// frame claims.
class GifReader {
 public:
  explicit GifReader(absl::string_view bytes) : unread_(bytes) {}
  ~GifReader() {
    int error = 0;
    if (file_ != nullptr) DGifCloseFile(file_, &error);
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;

  absl::Status Open() {
    int error = 0;
    file_ = DGifOpen(this, Read, &error);
    return file_ == nullptr ? Failure(error) : absl::OkStatus();
  }

  // Moves to the next frame, which must then be skipped or drawn. False at the
  // end of the file, which may lack its trailer.
  absl::StatusOr<bool> NextFrame() {
    transparent_ = NO_TRANSPARENT_COLOR;
    while (!unread_.empty()) {
      GifRecordType record = UNDEFINED_RECORD_TYPE;
      TROUPE_RETURN_IF_ERROR(Check(DGifGetRecordType(file_, &record)));
      if (record == TERMINATE_RECORD_TYPE) break;
      if (record == IMAGE_DESC_RECORD_TYPE) {
        // giflib lists the frames that it has seen, each with its palette.
        GifFreeSavedImages(file_);
        file_->ImageCount = 0;
        TROUPE_RETURN_IF_ERROR(Check(DGifGetImageDesc(file_)));
        if (frame().Width <= 0 || frame().Height <= 0)
          return DamagedImage(ImageFormat::kGif, "a frame has no pixels");
        return true;
      }
      TROUPE_RETURN_IF_ERROR(ReadExtension());
    }
    return false;
  }

  const GifImageDesc& frame() const { return file_->Image; }

  absl::Status SkipFrame() {
    const size_t before = unread_.size();
    GifByteType* block = nullptr;
    do {
      TROUPE_RETURN_IF_ERROR(Check(DGifGetCodeNext(file_, &block)));
    } while (block != nullptr);
    if (int64_t{frame().Width} * frame().Height / kMostGifPixelsInAByte >
        static_cast<int64_t>(before - unread_.size())) {
      return DamagedImage(
          ImageFormat::kGif,
          absl::StrCat("a frame is too short for the ", frame().Width, " by ",
                       frame().Height, " pixels that it claims"));
    }
    return absl::OkStatus();
  }

  // `canvas` has the header's height and width, in RGB.
  absl::Status DrawFrame(const ImageHeader& header, uint8_t* canvas) {
    struct Pass {
      int first, step;
    };
    static constexpr Pass kPlain[] = {{0, 1}};
    static constexpr Pass kInterlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}};
    std::vector<GifPixelType> line(frame().Width);
    const int64_t visible =
        std::min<int64_t>(frame().Width, header.width - frame().Left);
    for (const Pass pass : frame().Interlace ? absl::MakeConstSpan(kInterlaced)
                                             : absl::MakeConstSpan(kPlain)) {
      for (int y = pass.first; y < frame().Height; y += pass.step) {
        TROUPE_RETURN_IF_ERROR(
            Check(DGifGetLine(file_, line.data(), frame().Width)));
        const int64_t row = frame().Top + y;
        if (row >= header.height || visible <= 0) continue;
        TROUPE_RETURN_IF_ERROR(
            DrawLine(absl::MakeConstSpan(line).first(visible),
                     canvas + 3 * (row * header.width + frame().Left)));
      }
    }
    return absl::OkStatus();
  }

 private:
  static int Read(GifFileType* file, GifByteType* to, int size) {
    absl::string_view& unread =
        static_cast<GifReader*>(file->UserData)->unread_;
    const size_t count = unread.copy(reinterpret_cast<char*>(to), size);
    unread.remove_prefix(count);
    return static_cast<int>(count);
  }

  absl::Status Failure(int error) const {
    const char* cause =
        unread_.empty() ? kImageIsCutShort : GifErrorString(error);
    return DamagedImage(ImageFormat::kGif,
                        cause != nullptr ? cause : "it is damaged");
  }
  absl::Status Check(int result) const {
    return result == GIF_OK ? absl::OkStatus() : Failure(file_->Error);
  }

  absl::Status ReadExtension() {
    int kind = 0;
    GifByteType* block = nullptr;  // Its first byte is the length of the rest.
    TROUPE_RETURN_IF_ERROR(Check(DGifGetExtension(file_, &kind, &block)));
    GraphicsControlBlock control;
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block != nullptr)
      TROUPE_RETURN_IF_ERROR(Check(DGifGetExtensionNext(file_, &block)));
    return absl::OkStatus();
  }

  absl::Status DrawLine(absl::Span<const GifPixelType> line,
                        uint8_t* out) const {
    const ColorMapObject* palette =
        frame().ColorMap != nullptr ? frame().ColorMap : file_->SColorMap;
    const int colors = palette != nullptr ? palette->ColorCount : 0;
    for (const int index : line) {
      if (index != transparent_) {
        if (index >= colors)
          return DamagedImage(ImageFormat::kGif,
                              "a pixel's colour is not in its palette");
        std::memcpy(out, &palette->Colors[index], 3);
      }
      out += 3;
    }
    return absl::OkStatus();
  }

  absl::string_view unread_;
  GifFileType* file_ = nullptr;
  int transparent_ = NO_TRANSPARENT_COLOR;  // In the current frame.
};

}  // namespace

absl::StatusOr<ImageHeader> ReadGifHeader(absl::string_view bytes) {
  GifReader reader(bytes);
  TROUPE_RETURN_IF_ERROR(reader.Open());
  ImageHeader header = {ImageFormat::kGif, 0, 0, 3, 0};
  while (true) {
    TROUPE_ASSIGN_OR_RETURN(const bool has_frame, reader.NextFrame());
    if (!has_frame) break;
    ++header.frames;
    header.height = std::max<int64_t>(header.height, reader.frame().Height);
    header.width = std::max<int64_t>(header.width, reader.frame().Width);
    TROUPE_RETURN_IF_ERROR(reader.SkipFrame());
  }
  if (header.frames == 0) return DamagedImage(header.format, "it has no frame");
  return header;
}

absl::StatusOr<Tensor> DecodeGif(const DecodeRequest& request) {
  TROUPE_ASSIGN_OR_RETURN(ImageHeader header, ReadGifHeader(request.bytes));
  Shape shape = {header.height, header.width, 3};
  if (request.options.all_frames) {
    shape.insert(shape.begin(), header.frames);
  } else {
    header.frames = 1;
  }
  TROUPE_RETURN_IF_ERROR(CheckImageSize(header));
  TROUPE_ASSIGN_OR_RETURN(Tensor frames,
                          request.allocator.Allocate(DType::kUint8, shape));
  const int64_t frame_bytes = frames.size() / header.frames;
  GifReader reader(request.bytes);
  TROUPE_RETURN_IF_ERROR(reader.Open());
  for (int64_t i = 0; i < header.frames; ++i) {
    TROUPE_RETURN_IF_ERROR(request.stop.Check());
    // Damage can make decoding end a frame elsewhere than skipping did.
    TROUPE_ASSIGN_OR_RETURN(const bool has_frame, reader.NextFrame());
    if (!has_frame) return DamagedImage(header.format, kImageIsCutShort);
    uint8_t* canvas = frames.data<uint8_t>() + i * frame_bytes;
    if (i == 0) {
      std::memset(canvas, 0, frame_bytes);
    } else {
      std::memcpy(canvas, canvas - frame_bytes, frame_bytes);
    }
    TROUPE_RETURN_IF_ERROR(reader.DrawFrame(header, canvas));
  }
  return frames;
}

}  // namespace troupe
