// WAV files of 16-bit samples in memory, as TensorFlow reads and writes them.
#ifndef TROUPE_RUNTIME_KERNELS_AUDIO_WAV_H_
#define TROUPE_RUNTIME_KERNELS_AUDIO_WAV_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace troupe {

// A view of a file's sound.
struct WavSound {
  // Takes hostile bytes. What is damaged or in another encoding is
  // INVALID_ARGUMENT.
  static absl::StatusOr<WavSound> Parse(absl::string_view file);

  int64_t frames() const { return std::ssize(data) / (2 * channels); }
  float Sample(int64_t frame, int64_t channel) const;  // In [-1, 1).

  int64_t channels = 0;
  uint32_t rate = 0;
  absl::string_view data;
};

// `samples` has `channels` numbers for each frame. Those outside [-1, 1) are
// clipped. A file of more than `max_bytes` is RESOURCE_EXHAUSTED.
absl::StatusOr<std::string> EncodeWav(absl::Span<const float> samples,
                                      int64_t channels, int64_t rate,
                                      int64_t max_bytes);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_AUDIO_WAV_H_
