// TensorFlow's random numbers: the Philox 4x32-10 stream, and the way in which
// each distribution consumes it.
#ifndef TROUPE_RUNTIME_KERNELS_RANDOM_PHILOX_H_
#define TROUPE_RUNTIME_KERNELS_RANDOM_PHILOX_H_

#include <array>
#include <cstdint>
#include <optional>

#include "runtime/device/kernel.h"

namespace troupe {

// A place in a stream. Each value of the counter gives a block of four words.
struct Philox {
  __extension__ using Counter = unsigned __int128;

  // TensorFlow sets this many blocks aside for each sample that an op draws.
  static constexpr uint64_t kBlocksPerSample = 256;
  static constexpr uint64_t kScramblingKey = 0x02461e293ec8f720;

  static Philox FromParts(uint64_t key, uint64_t counter_low,
                          uint64_t counter_high) {
    return {key, Counter{counter_high} << 64 | counter_low};
  }

  // The stream of a stateless op, whose seeds may be as poor as {0, 1}.
  static Philox FromScrambledSeeds(uint64_t first, uint64_t second);

  uint64_t counter_low() const { return static_cast<uint64_t>(counter); }
  uint64_t counter_high() const { return static_cast<uint64_t>(counter >> 64); }
  Philox Skipped(uint64_t blocks) const { return {key, counter + blocks}; }

  // Writes the words of this block and of those after it.
  void Generate(int64_t blocks, uint32_t* words) const;

  uint64_t key = 0;
  Counter counter = 0;
};

// Reads a stream one word at a time. Each thread needs a reader of its own.
class WordReader {
 public:
  explicit WordReader(Philox start) : next_(start) {}

  uint32_t Word() {
    if (used_ == block_.size()) {
      next_.Generate(1, block_.data());
      ++next_.counter;
      used_ = 0;
    }
    return block_[used_++];
  }
  float UnitFloat();    // In [0, 1), from one word.
  double UnitDouble();  // In [0, 1), from two words.
  // In [0, 1), as FillRandom gives one of a floating type.
  double UnitOf(DType dtype);
  // Two normal samples, as FillRandom gives them.
  std::array<double, 2> Normals(DType dtype);

 private:
  Philox next_;
  std::array<uint32_t, 4> block_;
  size_t used_ = block_.size();
};

// The random numbers of one sample that is found by rejection. Each block gives
// two of a kind, of which TensorFlow uses the second first.
class RejectionDraws {
 public:
  explicit RejectionDraws(Philox start) : reader_(start) {}

  double Uniform();
  double Normal();

 private:
  WordReader reader_;
  std::optional<double> uniform_;
  std::optional<double> normal_;
};

enum class Distribution {
  kUniform,          // Floats in [0, 1).
  kNormal,           // Floats of mean 0 and deviation 1.
  kTruncatedNormal,  // The same, but less than two deviations from the mean.
  kBits,             // 32- and 64-bit integers over their whole range.
};

// The result does not depend on the number of threads.
absl::Status FillRandom(const KernelContext& context, Philox start,
                        Distribution distribution, Tensor& samples);

// The floats that FillRandom would give from the element `first` on.
absl::Status FillRandomFrom(const KernelContext& context, Philox start,
                            Distribution distribution, int64_t first,
                            Tensor& samples);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_RANDOM_PHILOX_H_
