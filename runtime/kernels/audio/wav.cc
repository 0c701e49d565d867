#include "runtime/kernels/audio/wav.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/escaping.h"
#include "runtime/core/status.h"
#include "runtime/io/crc32c.h"

namespace troupe {
namespace {

constexpr float kFullScale = 32768;
constexpr uint16_t kPlainPcm = 1;
constexpr char kWavRemedy[] =
    "; convert the file to plain 16-bit PCM, as in "
    "`sox IN.wav -t wavpcm -e signed -b 16 OUT.wav`";

// The contents of the chunk "fmt ".
struct WavFormat {
  uint16_t encoding;
  uint16_t channels;
  uint32_t rate;
  uint32_t bytes_per_second;
  uint16_t bytes_per_frame;
  uint16_t bits_per_sample;
};

// Reads chunks, each of which is a name, a length and that many bytes. Like
// TensorFlow, it expects no padding after a chunk of odd length.
class ChunkReader {
 public:
  explicit ChunkReader(absl::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  absl::Status Next() {
    if (rest_.size() < 8) return CutShort();
    follows_odd_chunk_ |= length % 2 != 0;
    name = rest_.substr(0, 4);
    std::memcpy(&length, rest_.data() + 4, sizeof(length));
    if (length > INT32_MAX)
      return InvalidArgument("a chunk of the WAV file claims ", length,
                             " bytes, as when it was written to a pipe",
                             OddChunkNote(), kWavRemedy);
    body = rest_.substr(8, length);
    rest_.remove_prefix(8 + body.size());
    return absl::OkStatus();
  }

  absl::Status CutShort() const {
    return InvalidArgument("the WAV file is cut short", OddChunkNote());
  }

  const char* OddChunkNote() const {
    return follows_odd_chunk_ || (rest_.size() == 1 && length % 2 != 0)
               ? ", or has a chunk of odd length, whose padding is not "
                 "supported"
               : "";
  }

  absl::string_view name;
  uint32_t length = 0;
  absl::string_view body;  // Less than `length` if the file ends first.

 private:
  absl::string_view rest_;
  bool follows_odd_chunk_ = false;
};

absl::StatusOr<WavFormat> ReadWavFormat(ChunkReader& chunks) {
  static constexpr absl::string_view kMayComeFirst[] = {
      "JUNK", "axml", "bext", "iXML", "levl", "link", "mext", "qlty"};
  do {
    TROUPE_RETURN_IF_ERROR(chunks.Next());
  } while (std::ranges::count(kMayComeFirst, chunks.name) > 0);
  if (chunks.name != "fmt ")
    return InvalidArgument("the WAV file has a chunk '",
                           absl::CEscape(chunks.name), "' before its format",
                           chunks.OddChunkNote(), kWavRemedy);
  WavFormat format;
  if (chunks.body.size() < sizeof(format)) return chunks.CutShort();
  std::memcpy(&format, chunks.body.data(), sizeof(format));
  if (format.encoding != kPlainPcm ||
      (chunks.length != 16 && chunks.length != 18))
    return InvalidArgument("the WAV file is in ",
                           format.encoding == 0xFFFE ? "the extensible format"
                           : format.encoding == 3    ? "floating point"
                                                  : "an unsupported encoding",
                           kWavRemedy);
  if (format.bits_per_sample != 16)
    return InvalidArgument("the WAV file has samples of ",
                           format.bits_per_sample, " bits", kWavRemedy);
  if (format.channels == 0 || format.bytes_per_frame != 2 * format.channels ||
      format.bytes_per_second != uint64_t{format.rate} * format.bytes_per_frame)
    return InvalidArgument(
        "the WAV file's header contradicts itself: ", format.channels,
        " channels at ", format.rate, " Hz do not take ",
        format.bytes_per_frame, " bytes a frame and ", format.bytes_per_second,
        " a second");
  return format;
}

}  // namespace

absl::StatusOr<WavSound> WavSound::Parse(absl::string_view file) {
  if (file.size() < 12 || file.substr(0, 4) != "RIFF" ||
      file.substr(8, 4) != "WAVE")
    return InvalidArgument("these bytes are no WAV file: they start with '",
                           absl::CEscape(file.substr(0, 12)), "'");
  ChunkReader chunks(file.substr(12));
  TROUPE_ASSIGN_OR_RETURN(const WavFormat format, ReadWavFormat(chunks));
  WavSound sound = {format.channels, format.rate};
  bool has_data = false;
  while (!chunks.done()) {
    TROUPE_RETURN_IF_ERROR(chunks.Next());
    if (chunks.name != "data") continue;
    if (std::exchange(has_data, true))
      return InvalidArgument("the WAV file has two chunks of data");
    if (chunks.body.size() < chunks.length) return chunks.CutShort();
    if (chunks.length % format.bytes_per_frame != 0)
      return InvalidArgument("the WAV file's data ends within a frame");
    sound.data = chunks.body;
  }
  if (has_data) return sound;
  return InvalidArgument("the WAV file has no chunk of data",
                         chunks.OddChunkNote());
}

float WavSound::Sample(int64_t frame, int64_t channel) const {
  int16_t sample = 0;
  std::memcpy(&sample, &data[2 * (frame * channels + channel)], sizeof(sample));
  return static_cast<float>(sample) / kFullScale;
}

absl::StatusOr<std::string> EncodeWav(absl::Span<const float> samples,
                                      int64_t channels, int64_t rate,
                                      int64_t max_bytes) {
  constexpr int64_t kHeaderBytes = 44;
  if (channels < 1 || channels > INT16_MAX)
    return InvalidArgument("a WAV file has 1 to ", INT16_MAX, " channels, not ",
                           channels);
  if (rate < 1 || rate > UINT32_MAX / (2 * channels))
    return InvalidArgument("a WAV file cannot have the sample rate ", rate);
  const int64_t size = kHeaderBytes + 2 * std::ssize(samples);
  if (size > std::min<int64_t>(max_bytes, INT32_MAX))
    return ResourceExhausted("there is no room for a WAV file of ", size,
                             " bytes");
  const auto word = [](int64_t value) {
    return std::string(BytesOfValue(static_cast<uint32_t>(value)));
  };
  const WavFormat format = {kPlainPcm,
                            static_cast<uint16_t>(channels),
                            static_cast<uint32_t>(rate),
                            static_cast<uint32_t>(2 * channels * rate),
                            static_cast<uint16_t>(2 * channels),
                            16};
  std::string file =
      absl::StrCat("RIFF", word(size - 8), "WAVEfmt ", word(sizeof(format)),
                   BytesOfValue(format), "data", word(size - kHeaderBytes));
  file.resize(size);
  char* next = file.data() + kHeaderBytes;
  for (const float sample : samples) {
    const auto level = static_cast<int16_t>(
        std::isnan(sample) ? 0
                           : std::clamp(std::round(sample * kFullScale),
                                        -kFullScale, kFullScale - 1));
    std::memcpy(next, &level, sizeof(level));
    next += sizeof(level);
  }
  return file;
}

}  // namespace troupe
