// What the recorded cases cannot show: the limits, and how files are read where
// TensorFlow would refuse them or give other pixels than a viewer.
#include "runtime/io/image/image.h"

#include <gmock/gmock.h>
#include <zlib.h>

#include <random>

#include "runtime/io/crc32c.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using testing::ElementsAre;

class ImageTest : public testing::Test {
 protected:
  static std::string Bytes(std::initializer_list<uint8_t> bytes) {
    return {bytes.begin(), bytes.end()};
  }
  template <typename... Numbers>
  static std::string Little(Numbers... numbers) {
    return (std::string(BytesOfValue(numbers)) + ...);
  }
  static std::string Big(uint32_t number) {
    return Little(__builtin_bswap32(number));
  }

  static Tensor Noise(int64_t height, int64_t width, int64_t channels) {
    Tensor image =
        Tensor::Allocate(DType::kUint8, {height, width, channels}).value();
    std::mt19937 random(image.size());
    for (uint8_t& value : image.flat<uint8_t>()) value = random();
    return image;
  }

  std::string Jpeg(const JpegEncoding& options = {}) {
    return EncodeJpeg(Noise(40, 40, 3), options, INT32_MAX, allocator_).value();
  }

  static std::string Chunk(const std::string& name, const std::string& data) {
    const std::string both = name + data;
    return Big(data.size()) + both +
           Big(crc32_z(0, reinterpret_cast<const Bytef*>(both.data()),
                       both.size()));
  }

  // Its first line is red and then green, in a palette of one bit.
  static std::string PalettePng(uint32_t width, uint32_t height) {
    const Bytef line[] = {0, 0x40};
    std::string packed(64, '\0');
    uLongf size = packed.size();
    compress(reinterpret_cast<Bytef*>(packed.data()), &size, line, sizeof line);
    return "\x89PNG\r\n\x1a\n" +
           Chunk("IHDR", Big(width) + Big(height) + Bytes({1, 3, 0, 0, 0})) +
           Chunk("PLTE", Bytes({255, 0, 0, 0, 255, 0})) +
           Chunk("IDAT", packed.substr(0, size)) + Chunk("IEND", "");
  }

  // One line, after a palette of red and green.
  static std::string Bmp(int32_t width, uint16_t bits, const std::string& line,
                         int32_t compression = 0) {
    return "BM" +
           Little(0, 0, 62, 40, width, 1, uint16_t{1}, bits, compression, 0, 0,
                  0, 2, 0) +
           Bytes({0, 0, 255, 0, 0, 255, 0, 0}) + line;
  }

  // Its first pixel is red, and `padding` blocks of 255 bytes follow that.
  static std::string GifFrame(uint16_t width, uint16_t height,
                              int padding = 0) {
    std::string frame =
        "," + Little(0, width, height) + Bytes({0, 7, 3, 128, 0, 129});
    for (; padding > 0; --padding) frame.append(256, '\xff');
    return frame + '\0';
  }
  static std::string Gif(const std::string& frames) {
    return "GIF89a" + Bytes({1, 0, 1, 0, 0x80, 0, 0, 255, 0, 0, 0, 255, 0}) +
           frames + ";";
  }

  std::vector<uint8_t> Pixels(const std::string& file, int channels) {
    const auto image = DecodeImage(file, {.channels = channels}, allocator_);
    EXPECT_OK(image);
    if (!image.ok()) return {};
    return {image->flat<uint8_t>().begin(), image->flat<uint8_t>().end()};
  }

  testing::AssertionResult IsRefused(const std::string& file,
                                     const std::string& mention,
                                     const ImageDecoding& options = {}) {
    return FailsWith(DecodeImage(file, options, allocator_),
                     absl::StatusCode::kInvalidArgument, mention);
  }

  // So that a picture which is refused only after its allocation fails a test.
  Allocator allocator_{1 << 20};
};

TEST_F(ImageTest, ReadsHeaders) {
  const auto header_of = [](const std::string& file) {
    const ImageHeader header = ReadImageHeader(file).value();
    return Shape{header.frames, header.height, header.width, header.channels};
  };
  EXPECT_THAT(header_of(Jpeg()), ElementsAre(1, 40, 40, 3));
  EXPECT_THAT(header_of(PalettePng(70000, 9)), ElementsAre(1, 9, 70000, 3));
  EXPECT_THAT(header_of(Bmp(5, 32, "")), ElementsAre(1, 1, 5, 4));
  EXPECT_THAT(header_of(Gif(GifFrame(2, 1) + GifFrame(1, 3))),
              ElementsAre(2, 3, 2, 3));
}

TEST_F(ImageTest, NamesFormatsThatItDoesNotRead) {
  EXPECT_TRUE(IsRefused("RIFF....WEBPVP8 ", "WebP"));
  EXPECT_TRUE(IsRefused("....ftypheic", "HEIC"));
  EXPECT_TRUE(IsRefused("<html>", "not a JPEG"));
  EXPECT_TRUE(IsRefused("", "empty"));
  EXPECT_TRUE(IsRefused(Bmp(2, 8, Bytes({2, 1, 0, 1}), 1), "compression"));
  EXPECT_TRUE(IsRefused(Bmp(2, 16, Bytes({2, 1, 0, 1})), "16 bits"));
}

TEST_F(ImageTest, LooksColorsUpInPalettes) {
  for (const std::string& file :
       {PalettePng(2, 1), Bmp(2, 1, Bytes({0x40, 0, 0, 0})),
        Bmp(2, 4, Bytes({1, 0, 0, 0})), Bmp(2, 8, Bytes({0, 1, 0, 0, 0, 0}))}) {
    EXPECT_THAT(Pixels(file, 3), ElementsAre(255, 0, 0, 0, 255, 0));
    EXPECT_THAT(Pixels(file, 4), ElementsAre(255, 0, 0, 255, 0, 255, 0, 255));
    // libpng rounds the luminance down.
    EXPECT_THAT(Pixels(file, 1), ElementsAre(76, testing::AnyOf(149, 150)));
  }
  EXPECT_TRUE(IsRefused(Bmp(2, 8, Bytes({0, 2, 0, 0})), "palette"));
}

TEST_F(ImageTest, GivesAnyFormatInAnyChannels) {
  EXPECT_THAT(Pixels(Gif(GifFrame(1, 1)), 1), ElementsAre(76));
  EXPECT_THAT(Pixels(Gif(GifFrame(1, 1)), 4), ElementsAre(255, 0, 0, 255));
  const std::vector<uint8_t> rgb = Pixels(Jpeg(), 3);
  EXPECT_THAT(absl::MakeConstSpan(Pixels(Jpeg(), 4)).first(5),
              ElementsAre(rgb[0], rgb[1], rgb[2], 255, rgb[3]));
}

TEST_F(ImageTest, NoPartOfAFileGivesMadeUpPixels) {
  for (const std::string& file :
       {Jpeg(), Jpeg({.progressive = true}),
        EncodePng(Noise(9, 9, 3), -1, INT32_MAX).value(), Gif(GifFrame(1, 1)),
        Bmp(2, 8, Bytes({0, 1, 0, 0}))}) {
    const std::vector<uint8_t> whole = Pixels(file, 3);
    for (size_t size = 0; size < file.size(); ++size) {
      const std::string part = file.substr(0, size);
      if (IsRefused(part, "")) continue;
      EXPECT_GE(size + 2, file.size());  // Only the mark of the end is lost.
      EXPECT_EQ(Pixels(part, 3), whole);
    }
  }
  const std::string jpeg = Jpeg();
  EXPECT_TRUE(IsRefused(jpeg.substr(0, 1000) + "\xff\xd9", "premature end"));
}

TEST_F(ImageTest, RefusesEnormousClaimsBeforeAllocating) {
  std::string jpeg = Jpeg();
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, Big(20000 << 16 | 20000));
  EXPECT_TRUE(IsRefused(jpeg, "20000 by 20000"));
  // Its coefficients do not shrink with the result.
  jpeg = Jpeg({.progressive = true});
  jpeg.replace(jpeg.find("\xff\xc2") + 5, 4, Big(20000 << 16 | 20000));
  EXPECT_TRUE(IsRefused(jpeg, "too large", {.jpeg = {.shrink = 8}}));

  EXPECT_TRUE(IsRefused(PalettePng(20000, 20000), "too large"));
  EXPECT_TRUE(IsRefused(PalettePng(5000, 5000), "too short"));
  EXPECT_TRUE(IsRefused(Bmp(INT32_MAX, 32, ""), "too large"));
  EXPECT_TRUE(IsRefused(Bmp(1 << 24, 32, ""), "cut short"));
  EXPECT_TRUE(IsRefused(Gif(GifFrame(5000, 5000)), "too short"));
  std::string frames = GifFrame(1000, 1000, 1);
  for (int i = 0; i < 200; ++i) frames += GifFrame(1, 1);
  EXPECT_TRUE(IsRefused(Gif(frames), "201 frames", {.all_frames = true}));
}

TEST_F(ImageTest, RefusesScansWithoutEnd) {
  std::string file = Jpeg({.progressive = true});
  file.resize(file.size() - 2);
  const std::string last_scan = file.substr(file.rfind("\xff\xda"));
  for (int i = 0; i < kMaxJpegScans; ++i) file += last_scan;
  EXPECT_TRUE(IsRefused(file + "\xff\xd9", "scans", {.as_tensorflow = true}));
}

TEST_F(ImageTest, RecoveryEndsOnAFileThatEndsInPadding) {
  const std::string file = Jpeg().substr(0, 20) + "\xff\xff\xff";
  EXPECT_TRUE(
      IsRefused(file, "", {.as_tensorflow = true, .jpeg = {.recover = true}}));
}

TEST_F(ImageTest, CountsTheLibrarysMemoryAgainstTheLimit) {
  Allocator small(8000);  // The pixels take 4,800 bytes.
  EXPECT_OK(DecodeImage(Jpeg(), {}, small));
  EXPECT_TRUE(FailsWith(DecodeImage(Jpeg({.progressive = true}), {}, small),
                        absl::StatusCode::kResourceExhausted));
  EXPECT_TRUE(FailsWith(EncodeJpeg(Noise(40, 40, 3), {}, 1000, allocator_),
                        absl::StatusCode::kResourceExhausted));
  EXPECT_TRUE(FailsWith(EncodePng(Noise(40, 40, 3), -1, 1000),
                        absl::StatusCode::kResourceExhausted));
}

TEST_F(ImageTest, StopsWhenCancelled) {
  CancellationToken token;
  token.Cancel();
  const Tensor tall = Noise(200, 2, 3);
  for (const std::string& file :
       {EncodeJpeg(tall, {}, INT32_MAX, allocator_).value(),
        EncodePng(tall, -1, INT32_MAX).value(), Gif(GifFrame(1, 1))}) {
    EXPECT_TRUE(FailsWith(DecodeImage(file, {}, allocator_, {&token}),
                          absl::StatusCode::kCancelled));
  }
}

TEST_F(ImageTest, PrintsNothing) {
  std::string png = PalettePng(2, 1);
  png.insert(33, Chunk("gAMA", "too long"));  // libpng warns of it.
  testing::internal::CaptureStderr();
  EXPECT_OK(DecodeImage(png, {}, allocator_));
  EXPECT_OK(DecodeImage(Jpeg().substr(0, 1000) + "\xff\xd9",
                        {.as_tensorflow = true}, allocator_));
  EXPECT_TRUE(IsRefused("\xff\xd8\xff\xd9", "no image"));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

}  // namespace
}  // namespace troupe
