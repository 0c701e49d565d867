#include "runtime/kernels/random/philox.h"

#include <Random123/philox.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/dispatch.h"

namespace troupe {
namespace {

constexpr int kBlockBytes = 16;
constexpr int64_t kBlocksPerBatch = 64;

template <typename T>
constexpr int kWordsPer = sizeof(T) / 4;
template <typename T>
constexpr int kPerBlock = kBlockBytes / sizeof(T);

// A number in [0, 1) whose fraction is the low bits of its words.
template <typename T>
T Unit(const uint32_t* words) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(0x3f800000U | (words[0] & 0x7fffffU)) - 1;
  } else {
    const uint64_t high = 0x3ff00000U | (words[0] & 0xfffffU);
    return std::bit_cast<double>(high << 32 | words[1]) - 1;
  }
}

// The bits of a float32's fraction that a narrower type lacks.
int SpareBits(DType dtype) {
  return dtype == DType::kHalf ? 13 : dtype == DType::kBfloat16 ? 16 : 0;
}

// Two normal samples, by the Box-Muller transform.
template <typename T>
void NormalPair(const uint32_t* words, T* pair) {
  const T radius =
      std::sqrt(-2 * std::log(std::max(Unit<T>(words), static_cast<T>(1e-7))));
  const auto angle =
      static_cast<T>(2 * std::numbers::pi * Unit<T>(words + kWordsPer<T>));
  pair[0] = std::sin(angle) * radius;
  pair[1] = std::cos(angle) * radius;
}

// Fills `samples` where each block gives the same number of them.
// `transform(words, count, samples)` is given whole blocks.
template <typename T, typename Transform>
void FillBlocks(const CpuDevice& device, Philox start, int64_t cost_per_block,
                Tensor& samples, Transform transform) {
  const int64_t blocks = (samples.size() + kPerBlock<T> - 1) / kPerBlock<T>;
  device.ParallelFor(blocks, cost_per_block, [&](int64_t begin, int64_t end) {
    uint32_t words[4 * kBlocksPerBatch];
    T batch[kPerBlock<T> * kBlocksPerBatch];
    for (int64_t block = begin; block < end; block += kBlocksPerBatch) {
      const int64_t batch_blocks = std::min(kBlocksPerBatch, end - block);
      const int64_t count = batch_blocks * kPerBlock<T>;
      const int64_t offset = block * kPerBlock<T>;
      start.Skipped(block).Generate(batch_blocks, words);
      transform(words, count, batch);
      std::copy_n(batch, std::min(count, samples.size() - offset),
                  samples.data<T>() + offset);
    }
  });
}

// Rejection uses an unknown number of words, so each block's worth of samples
// starts at a place of its own in the stream.
template <typename T>
void FillTruncatedNormal(const CpuDevice& device, Philox start,
                         Tensor& samples) {
  constexpr uint64_t kBlocksPerGroup =
      kPerBlock<T> * Philox::kBlocksPerSample / 4;
  const int64_t groups = (samples.size() + kPerBlock<T> - 1) / kPerBlock<T>;
  device.ParallelFor(groups, 300, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      WordReader reader(start.Skipped(group * kBlocksPerGroup));
      int64_t next = group * kPerBlock<T>;
      const int64_t stop = std::min(next + kPerBlock<T>, samples.size());
      while (next < stop) {
        uint32_t words[2 * kWordsPer<T>];
        for (uint32_t& word : words) word = reader.Word();
        T pair[2];
        NormalPair(words, pair);
        for (const T sample : pair) {
          if (next < stop && std::abs(sample) < 2)
            samples.data<T>()[next++] = sample;
        }
      }
    }
  });
}

template <typename T>
void FillFloats(const CpuDevice& device, Philox start,
                Distribution distribution, Tensor& samples) {
  if (distribution == Distribution::kUniform) {
    FillBlocks<T>(device, start, 20, samples,
                  [](const uint32_t* words, int64_t count, T* next) {
                    for (int64_t i = 0; i < count; ++i)
                      next[i] = Unit<T>(words + i * kWordsPer<T>);
                  });
  } else if (distribution == Distribution::kNormal) {
    FillBlocks<T>(device, start, 150, samples,
                  [](const uint32_t* words, int64_t count, T* next) {
                    for (int64_t i = 0; i < count; i += 2)
                      NormalPair(words + i * kWordsPer<T>, next + i);
                  });
  } else {
    FillTruncatedNormal<T>(device, start, samples);
  }
}

// Normal samples are rounded floats. Uniform ones take only as many bits as the
// type's fraction has, so that none rounds up to one.
absl::Status FillNarrowFloats(const KernelContext& context, Philox start,
                              Distribution distribution, Tensor& samples) {
  TROUPE_ASSIGN_OR_RETURN(Tensor wide,
                          context.Allocate(DType::kFloat, samples.shape()));
  if (distribution == Distribution::kUniform) {
    const int spare_bits = SpareBits(samples.dtype());
    FillBlocks<float>(context.device(), start, 20, wide,
                      [=](const uint32_t* words, int64_t count, float* next) {
                        for (int64_t i = 0; i < count; ++i) {
                          const uint32_t fraction = words[i] << spare_bits;
                          next[i] = Unit<float>(&fraction);
                        }
                      });
  } else {
    FillFloats<float>(context.device(), start, distribution, wide);
  }
  return ConvertElements(wide, samples);
}

absl::Status FillBits(const CpuDevice& device, Philox start, Tensor& samples) {
  if (!IsInteger(samples.dtype()) || ElementSize(samples.dtype()) < 4)
    return UnsupportedType(samples.dtype());
  Tensor lanes = samples.Reinterpreted(
      DType::kUint32, {static_cast<int64_t>(samples.bytes() / 4)});
  FillBlocks<uint32_t>(device, start, 20, lanes,
                       [](const uint32_t* words, int64_t count,
                          uint32_t* next) { std::copy_n(words, count, next); });
  return absl::OkStatus();
}

}  // namespace

Philox Philox::FromScrambledSeeds(uint64_t first, uint64_t second) {
  std::array<uint32_t, 4> block;
  FromParts(kScramblingKey, first, second).Generate(1, block.data());
  const auto halves = std::bit_cast<std::array<uint64_t, 2>>(block);
  return FromParts(halves[0], 0, halves[1]);
}

void Philox::Generate(int64_t blocks, uint32_t* words) const {
  const auto philox_key = std::bit_cast<philox4x32_key_t>(key);
  for (Counter next = counter; blocks > 0;) {
    // Until its lowest word wraps, the counter is cheap to advance in lanes.
    const auto first = std::bit_cast<philox4x32_ctr_t>(next);
    const int64_t run = std::min(blocks, (int64_t{1} << 32) - first.v[0]);
    for (int64_t i = 0; i < run; ++i) {
      philox4x32_ctr_t block = first;
      block.v[0] += static_cast<uint32_t>(i);
      block = philox4x32_R(10, block, philox_key);
      words[4 * i] = block.v[0];
      words[4 * i + 1] = block.v[1];
      words[4 * i + 2] = block.v[2];
      words[4 * i + 3] = block.v[3];
    }
    next += run;
    words += 4 * run;
    blocks -= run;
  }
}

float WordReader::UnitFloat() {
  const uint32_t word = Word();
  return Unit<float>(&word);
}

double WordReader::UnitDouble() {
  const uint32_t words[] = {Word(), Word()};
  return Unit<double>(words);
}

double WordReader::UnitOf(DType dtype) {
  if (dtype == DType::kDouble) return UnitDouble();
  const uint32_t fraction = Word() << SpareBits(dtype);
  return Unit<float>(&fraction);
}

std::array<double, 2> WordReader::Normals(DType dtype) {
  std::array<double, 2> wide;
  if (dtype == DType::kDouble) {
    const uint32_t words[] = {Word(), Word(), Word(), Word()};
    NormalPair(words, wide.data());
    return wide;
  }
  const uint32_t words[] = {Word(), Word()};
  float pair[2];
  NormalPair(words, pair);
  return {pair[0], pair[1]};
}

double RejectionDraws::Uniform() {
  if (uniform_) return *std::exchange(uniform_, std::nullopt);
  uniform_ = reader_.UnitDouble();
  return reader_.UnitDouble();
}

double RejectionDraws::Normal() {
  if (normal_) return *std::exchange(normal_, std::nullopt);
  const auto [first, second] = reader_.Normals(DType::kDouble);
  normal_ = first;
  return second;
}

absl::Status FillRandom(const KernelContext& context, Philox start,
                        Distribution distribution, Tensor& samples) {
  if (distribution == Distribution::kBits)
    return FillBits(context.device(), start, samples);
  if (samples.dtype() == DType::kHalf || samples.dtype() == DType::kBfloat16) {
    return FillNarrowFloats(context, start, distribution, samples);
  }
  return Dispatch(FloatTypes(), samples.dtype(), [&]<typename T>() {
    FillFloats<T>(context.device(), start, distribution, samples);
    return absl::OkStatus();
  });
}

absl::Status FillRandomFrom(const KernelContext& context, Philox start,
                            Distribution distribution, int64_t first,
                            Tensor& samples) {
  constexpr int64_t kPieceSize = int64_t{1} << 18;
  const DType dtype = samples.dtype();
  if (!IsFloating(dtype)) return UnsupportedType(dtype);
  const int64_t group =
      dtype == DType::kDouble ? kPerBlock<double> : kPerBlock<float>;
  const uint64_t blocks_per_group =
      distribution == Distribution::kTruncatedNormal
          ? group * Philox::kBlocksPerSample / 4
          : 1;
  // A piece starts where a group of samples does, which may be before `first`.
  for (int64_t done = 0; done < samples.size();) {
    const int64_t lead = (first + done) % group;
    const int64_t count = std::min(kPieceSize - lead, samples.size() - done);
    TROUPE_ASSIGN_OR_RETURN(Tensor piece,
                            context.Allocate(dtype, {lead + count}));
    TROUPE_RETURN_IF_ERROR(FillRandom(
        context, start.Skipped((first + done) / group * blocks_per_group),
        distribution, piece));
    CopyElements(dtype, piece.raw() + lead * ElementSize(dtype),
                 samples.raw() + done * ElementSize(dtype), count);
    done += count;
  }
  return absl::OkStatus();
}

}  // namespace troupe
