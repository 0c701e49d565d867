// Distributions with parameters, whose samples are found by rejection. They are
// worked out in double, from the parts of the stream that TensorFlow uses.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/random/random_source.h"
#include "runtime/kernels/sampling/sampling_kernels.h"

namespace troupe {
namespace {

using Source = RandomSource::Kind;

// A sound method accepts most tries, so this many in vain mean that it cannot.
constexpr int kMostTries = 1000;
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

// `value` with as many digits as `dtype` has. The choice of a method must fall
// as it does in that type, also at a threshold.
double RoundedAs(DType dtype, double value) {
  if (dtype != DType::kFloat && dtype != DType::kHalf) return value;
  const int digits = dtype == DType::kHalf ? 11 : 24;
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, digits)),
                    exponent - digits);
}

double LargestOf(DType dtype) {
  if (dtype == DType::kHalf) return 65504;
  if (dtype == DType::kInt32) return std::numeric_limits<int32_t>::max();
  if (dtype == DType::kInt64) return std::nextafter(0x1p63, 0);
  return dtype == DType::kFloat ? std::numeric_limits<float>::max()
                                : std::numeric_limits<double>::max();
}

// Samples whose last axes are those of the parameters. TensorFlow draws all of
// one set of parameters before the next, which gives each sample its turn.
struct SampleGrid {
  // The parameters are the inputs from `first` on, broadcast. With
  // `extends_shape`, their shape is added to the one that is asked for.
  static absl::StatusOr<SampleGrid> Read(const KernelContext& context,
                                         int shape_input, int first,
                                         bool extends_shape) {
    TROUPE_ASSIGN_OR_RETURN(Shape shape,
                            ReadIntVector(context.input(shape_input), "shape"));
    Shape tail;
    for (int i = first; i < context.num_inputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(tail,
                              BroadcastShapes(tail, context.input(i).shape()));
    }
    if (extends_shape) shape.insert(shape.end(), tail.begin(), tail.end());
    if (shape.size() < tail.size() ||
        !std::equal(tail.rbegin(), tail.rend(), shape.rbegin()))
      return InvalidArgument("shape ", shape,
                             " must end with that of the parameters, ", tail);
    SampleGrid grid;
    TROUPE_ASSIGN_OR_RETURN(grid.samples,
                            context.Allocate(DType::kDouble, shape));
    grid.sets = NumElements(tail);
    if (grid.samples.size() == 0) return grid;
    grid.each = grid.samples.size() / grid.sets;
    for (int i = first; i < context.num_inputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          const Tensor given,
          Converted(context, context.input(i), DType::kDouble));
      TROUPE_ASSIGN_OR_RETURN(Tensor stretched,
                              context.Allocate(DType::kDouble, tail));
      BroadcastReader(given, given.shape(), tail)
          .Copy(0, grid.sets, stretched.raw());
      grid.parameters.push_back(std::move(stretched));
    }
    return grid;
  }

  double Parameter(int which, int64_t turn) const {
    return parameters[which].data<double>()[turn / each];
  }
  double& Sample(int64_t turn) {
    return samples.data<double>()[turn % each * sets + turn / each];
  }

  Tensor samples;
  std::vector<Tensor> parameters;
  int64_t sets = 0;
  int64_t each = 0;
};

// The logarithm of k!, less Stirling's formula for it.
double StirlingError(double k) {
  static constexpr double kHalfLogOfTwoPi = 0.9189385332046727;
  const double next = k + 1;
  if (k > 9) {
    const double square = next * next;
    return (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / square) / square) / next;
  }
  return std::log(std::tgamma(next)) -
         (kHalfLogOfTwoPi + (k + 0.5) * std::log(next) - next);
}

// Nothing if no sample up to `largest` comes. Small rates count the arrivals in
// a unit of time, and others follow Hörmann's transformed rejection, PTRS.
std::optional<double> DrawPoisson(RejectionDraws draws, double rate,
                                  double largest) {
  if (rate < 10) {
    const double floor = std::exp(-rate);
    double count = 0;
    for (double product = draws.Uniform(); product > floor; ++count)
      product *= draws.Uniform();
    return count;
  }
  if (!std::isfinite(rate)) return rate;
  const double b = 0.931 + 2.53 * std::sqrt(rate);
  const double a = 0.02483 * b - 0.059;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const double u = draws.Uniform() - 0.5;
    const double v = draws.Uniform();
    const double margin = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / margin + b) * u + rate + 0.43);
    if (k > largest) continue;
    if (margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return k;
    if (k < 0 || (margin < 0.013 && v > margin)) continue;
    int sign = 0;
    if (std::log(v * (1.1239 + 1.1328 / (b - 3.4)) /
                 (a / (margin * margin) + b)) <=
        k * std::log(rate) - rate - lgamma_r(k + 1, &sign))
      return k;
  }
  return std::nullopt;
}

class SamplePoisson final : public Kernel {
 public:
  SamplePoisson(KernelSetup& setup, Source source)
      : source_(setup, source, 1),
        extends_shape_(source == Source::kStateful) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(
        SampleGrid grid,
        SampleGrid::Read(context, 0, context.num_inputs() - 1, extends_shape_));
    TROUPE_ASSIGN_OR_RETURN(
        const Philox start,
        source_.Reserve(context,
                        grid.samples.size() * Philox::kBlocksPerSample));
    const DType dtype = context.output_type(0);
    std::atomic<bool> failed = false;
    context.device().ParallelFor(
        grid.samples.size(), 300, [&](int64_t begin, int64_t end) {
          for (int64_t turn = begin; turn < end && !failed; ++turn) {
            const std::optional<double> sample = DrawPoisson(
                RejectionDraws(start.Skipped(turn * Philox::kBlocksPerSample)),
                grid.Parameter(0, turn), LargestOf(dtype));
            if (!sample || (!IsFloating(dtype) && !std::isfinite(*sample)))
              failed = true;
            grid.Sample(turn) = sample.value_or(0);
          }
        });
    if (failed)
      return InvalidArgument("a rate is NaN, or too large for samples of ",
                             dtype);
    return SetConvertedOutput(context, 0, grid.samples);
  }

 private:
  const RandomSource source_;
  const bool extends_shape_;
};

// For few successes: skips from each to the next.
double DrawFewSuccesses(RejectionDraws draws, double count, double chance) {
  double trials = 0;
  for (int successes = 0;; ++successes) {
    trials += std::ceil(std::log(draws.Uniform()) / std::log1p(-chance));
    if (trials > count) return successes;
  }
}

// For many, by Hörmann's transformed rejection, BTRS.
double DrawManySuccesses(RejectionDraws draws, double count, double chance) {
  const double deviation = std::sqrt(count * chance * (1 - chance));
  const double b = 1.15 + 2.53 * deviation;
  const double a = 0.0248 * b - 0.0873 + 0.01 * chance;
  const double odds = chance / (1 - chance);
  const double mode = std::floor((count + 1) * chance);
  for (int tries = 0; tries < kMostTries; ++tries) {
    const double u = draws.Uniform() - 0.5;
    const double v = draws.Uniform();
    const double margin = 0.5 - std::abs(u);
    const double k =
        std::floor((2 * a / margin + b) * u + (count * chance + 0.5));
    if (margin >= 0.07 && v <= 0.92 - 4.2 / b) return k;
    if (k < 0 || k > count) continue;
    // The logarithm of how much less likely `k` is than the mode.
    const double log_ratio =
        (mode + 0.5) * std::log((mode + 1) / (odds * (count - mode + 1))) +
        (count + 1) * std::log((count - mode + 1) / (count - k + 1)) +
        (k + 0.5) * std::log(odds * (count - k + 1) / (k + 1)) +
        StirlingError(mode) + StirlingError(count - mode) - StirlingError(k) -
        StirlingError(count - k);
    if (std::log(v * (2.83 + 5.1 / b) * deviation /
                 (a / (margin * margin) + b)) <= log_ratio)
      return k;
  }
  return kNotANumber;
}

double DrawBinomial(Philox start, int64_t turn, double count, double chance,
                    DType dtype) {
  constexpr uint64_t kBlocksForFew = 42;
  if (count <= 0 || chance <= 0) return 0;
  if (chance >= 1) return count;
  if (!std::isfinite(count) || std::isnan(chance)) return kNotANumber;
  const double rarer = std::min(chance, 1 - chance);
  const double outcomes =
      RoundedAs(dtype, count * rarer) >= 10
          ? DrawManySuccesses(
                RejectionDraws(start.Skipped(turn * Philox::kBlocksPerSample)),
                count, rarer)
          : DrawFewSuccesses(
                RejectionDraws(start.Skipped(turn * kBlocksForFew)), count,
                rarer);
  return chance <= 0.5 ? outcomes : count - outcomes;
}

class SampleBinomial final : public Kernel {
 public:
  SampleBinomial(KernelSetup& setup, Source source)
      : source_(setup, source, 1),
        shape_input_(source == Source::kGenerator ? 2 : 0) {}

  absl::Status Compute(KernelContext& context) override {
    const int first = context.num_inputs() - 2;
    TROUPE_ASSIGN_OR_RETURN(SampleGrid grid,
                            SampleGrid::Read(context, shape_input_, first,
                                             /*extends_shape=*/false));
    const uint64_t reserved =
        50 * static_cast<uint64_t>(grid.sets) * (grid.each + 3);
    TROUPE_ASSIGN_OR_RETURN(
        const Philox start,
        source_.Reserve(context, reserved * Philox::kBlocksPerSample));
    const DType dtype = context.input(first).dtype();
    context.device().ParallelFor(
        grid.samples.size(), 500, [&](int64_t begin, int64_t end) {
          for (int64_t turn = begin; turn < end; ++turn)
            grid.Sample(turn) =
                DrawBinomial(start, turn, grid.Parameter(0, turn),
                             grid.Parameter(1, turn), dtype);
        });
    return SetConvertedOutput(context, 0, grid.samples);
  }

 private:
  const RandomSource source_;
  const int shape_input_;
};

// A normal distribution between two bounds. Proposals come from the whole
// normal if the bounds take in much of it, and otherwise from a uniform or an
// exponential distribution, as Robert describes in "Simulation of truncated
// normal variables".
class BoundedNormal {
 public:
  BoundedNormal(DType dtype, double mean, double deviation, double low,
                double high)
      : dtype_(dtype),
        per_block_(dtype == DType::kDouble ? 2 : 4),
        mean_(mean),
        low_(low),
        high_(high) {
    // Mirrored, so that the bound nearer the mean is the lower one.
    const bool mirrors = std::isinf(low) || high < mean;
    scale_ = mirrors ? -deviation : deviation;
    const auto standard = [&](double bound) {
      return RoundedAs(dtype, RoundedAs(dtype, bound - mean) / scale_);
    };
    from_ = standard(mirrors ? high : low);
    to_ = standard(mirrors ? low : high);
    is_valid_ = deviation > 0 && low < high &&
                (std::isfinite(low) || std::isfinite(high));
  }

  // What is left of the last block is not used for later samples.
  absl::Status Fill(WordReader& reader, int64_t count, double* samples,
                    int64_t stride) const {
    if (!is_valid_)
      return InvalidArgument(
          "each deviation must be positive, each minval less than its maxval, "
          "and one of those two finite");
    for (int tries = 0; count > 0; ++tries) {
      if (tries == kMostTries)
        return InvalidArgument("no sample of mean ", mean_, " and deviation ",
                               std::abs(scale_), " falls between ", low_,
                               " and ", high_);
      for (const double accepted : Propose(reader)) {
        if (std::isnan(accepted) || count == 0) continue;
        *samples = std::clamp(accepted * scale_ + mean_, low_, high_);
        if (--count > 0) samples += stride;
        tries = 0;
      }
    }
    return absl::OkStatus();
  }

 private:
  // Standardised samples from the next blocks, with NaN for those rejected.
  std::array<double, 4> Propose(WordReader& reader) const {
    std::array<double, 4> z = {kNotANumber, kNotANumber, kNotANumber,
                               kNotANumber};
    const double wide = RoundedAs(dtype_, 1.3);
    const double root = std::sqrt(from_ * from_ + 4);
    if ((from_ < -wide && to_ >= 0) || (to_ > wide && from_ <= 0)) {
      for (int i = 0; i < per_block_;) {
        for (const double normal : reader.Normals(dtype_))
          z[i++] = normal >= from_ && normal <= to_ ? normal : kNotANumber;
      }
    } else if (to_ - from_ < 2 * std::exp(0.5 + from_ * (from_ - root) / 4) /
                                 (from_ + root)) {
      const double peak = std::max(from_, 0.0);
      for (int i = 0; i < per_block_; ++i)
        z[i] = from_ + reader.UnitOf(dtype_) * (to_ - from_);
      for (int i = 0; i < per_block_; ++i) {
        if (reader.UnitOf(dtype_) > std::exp((peak * peak - z[i] * z[i]) / 2))
          z[i] = kNotANumber;
      }
    } else {
      const double rate = (from_ + root) / 2;
      for (int i = 0; i < per_block_ / 2; ++i) {
        const double proposal = from_ - std::log(reader.UnitOf(dtype_)) / rate;
        const double gap = proposal - rate;
        if (reader.UnitOf(dtype_) <= std::exp(-gap * gap / 2) && proposal < to_)
          z[i] = proposal;
      }
    }
    return z;
  }

  const DType dtype_;
  const int per_block_;
  const double mean_;
  const double low_;
  const double high_;
  double scale_;
  double from_;
  double to_;
  bool is_valid_;
};

// These two read their stream in order, as TensorFlow does on one thread. On
// several its samples depend on how many there are.

// The parameters go with the first axis.
class SampleBoundedRows final : public Kernel {
 public:
  explicit SampleBoundedRows(KernelSetup& setup)
      : source_(setup, Source::kStateful, 1) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                            ReadIntVector(context.input(0), "shape"));
    if (shape.empty()) return InvalidArgument("shape must not be empty");
    TROUPE_ASSIGN_OR_RETURN(Tensor samples,
                            context.Allocate(DType::kDouble, shape));
    Tensor parameters[4];
    bool rows_are_alike = true;
    for (int i = 0; i < 4; ++i) {
      const Tensor& given = context.input(1 + i);
      if (given.rank() > 1 || (given.size() != 1 && given.size() != shape[0]))
        return InvalidArgument("a parameter of shape ", given.shape(),
                               " has neither one value nor one for each of ",
                               shape[0], " rows");
      rows_are_alike &= i < 2 ? given.size() == 1 : given.rank() == 0;
      TROUPE_ASSIGN_OR_RETURN(parameters[i],
                              Converted(context, given, DType::kDouble));
    }
    constexpr int64_t kCommonRow = 100;
    const int64_t size = samples.size();
    const int64_t width =
        rows_are_alike ? kCommonRow : DimProduct(shape, 1, samples.rank());
    const int64_t rows = rows_are_alike ? (size + width - 1) / width : shape[0];
    TROUPE_ASSIGN_OR_RETURN(
        const Philox start,
        source_.Reserve(context,
                        static_cast<uint64_t>(rows) * 500 * (width + 3)));
    WordReader reader(start);
    for (int64_t row = 0; row * width < size; ++row) {
      if (row % 256 == 0) TROUPE_RETURN_IF_ERROR(context.stop().Check());
      const auto of_row = [&](int i) {
        return parameters[i].data<double>()[row % parameters[i].size()];
      };
      TROUPE_RETURN_IF_ERROR(
          BoundedNormal(context.output_type(0), of_row(0), of_row(1), of_row(2),
                        of_row(3))
              .Fill(reader, std::min(width, size - row * width),
                    samples.data<double>() + row * width, 1));
    }
    return SetConvertedOutput(context, 0, samples);
  }

 private:
  const RandomSource source_;
};

// The parameters go with the last axes.
class SampleBoundedGrid final : public Kernel {
 public:
  explicit SampleBoundedGrid(KernelSetup& setup)
      : source_(setup, Source::kSeed, 1) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(
        SampleGrid grid,
        SampleGrid::Read(context, 0, 2, /*extends_shape=*/false));
    TROUPE_ASSIGN_OR_RETURN(const Philox start, source_.Reserve(context, 0));
    WordReader reader(start);
    for (int64_t turn = 0; turn < grid.samples.size(); turn += grid.each) {
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
      TROUPE_RETURN_IF_ERROR(
          BoundedNormal(context.output_type(0), grid.Parameter(0, turn),
                        grid.Parameter(1, turn), grid.Parameter(2, turn),
                        grid.Parameter(3, turn))
              .Fill(reader, grid.each, &grid.Sample(turn), grid.sets));
    }
    return SetConvertedOutput(context, 0, grid.samples);
  }

 private:
  const RandomSource source_;
};

}  // namespace

void AddDistributionKernels(KernelRegistry& kernels) {
  for (const char* op : {"RandomPoisson", "RandomPoissonV2"})
    kernels.Add(op, KernelOf<SamplePoisson>(Source::kStateful));
  kernels.Add("StatelessRandomPoisson", KernelOf<SamplePoisson>(Source::kSeed));
  kernels.Add("StatefulRandomBinomial",
              KernelOf<SampleBinomial>(Source::kGenerator));
  kernels.Add("StatelessRandomBinomial",
              KernelOf<SampleBinomial>(Source::kSeed));
  kernels.Add("ParameterizedTruncatedNormal", KernelOf<SampleBoundedRows>());
  kernels.Add("StatelessParameterizedTruncatedNormal",
              KernelOf<SampleBoundedGrid>());
}

}  // namespace troupe
