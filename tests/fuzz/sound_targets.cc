// The target that reads WAV files, starting from those in the recorded cases.

#include <vector>

#include "runtime/kernels/audio/wav.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/target_support.h"
#include "tests/support/recorded_cases.h"

namespace troupe {
namespace {

std::vector<std::string> RecordedSounds() {
  std::vector<std::string> sounds;
  const pb::RecordedCases recorded = ReadRecordedCases("ops/audio").value();
  for (const pb::RecordedCases::Case& one : recorded.cases()) {
    for (const pb::RecordedCases::Value& feed : one.step(0).feed()) {
      for (const std::string& file : feed.tensor().string_val()) {
        if (WavSound::Parse(file).ok()) sounds.push_back(file);
      }
    }
  }
  return sounds;
}

}  // namespace

// What is read must be written again with the same samples.
FuzzTarget WavTarget(const std::string& /*folder*/) {
  return [originals = RecordedSounds()](Choices& choices) -> absl::Status {
    std::string file = choices.From(originals);
    for (int left = ChooseChangeCount(choices); left > 0; --left)
      MutateBytes(choices, file);
    // With no spare capacity, so that a sanitizer sees a read past the end.
    const std::vector<char> bytes(file.begin(), file.end());
    TROUPE_ASSIGN_OR_RETURN(const WavSound sound,
                            WavSound::Parse({bytes.data(), bytes.size()}));
    std::vector<float> samples(sound.frames() * sound.channels);
    for (int64_t i = 0; i < std::ssize(samples); ++i)
      samples[i] = sound.Sample(i / sound.channels, i % sound.channels);
    TROUPE_ASSIGN_OR_RETURN(
        const std::string written,
        EncodeWav(samples, sound.channels, sound.rate, 1 << 22));
    const absl::StatusOr<WavSound> again = WavSound::Parse(written);
    if (!again.ok() || again->channels != sound.channels ||
        again->rate != sound.rate || again->data != sound.data)
      return Internal("a sound changed when it was written and read again");
    return absl::OkStatus();
  };
}

}  // namespace troupe
