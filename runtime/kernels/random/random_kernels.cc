// Ops that draw samples. Each class serves the stateful and stateless forms.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "runtime/core/share.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/random/random_source.h"
#include "runtime/kernels/state/state_kernels.h"

namespace troupe {
namespace {

using Source = RandomSource::Kind;

class Sample : public Kernel {
 public:
  Sample(KernelSetup& setup, Source source, Distribution distribution)
      : source_(setup, source, 1),
        distribution_(distribution),
        shape_input_(source == Source::kGenerator
                         ? std::min<int>(2, std::ssize(setup.input_types) - 1)
                         : 0) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(
        const Shape shape, ReadIntVector(context.input(shape_input_), "shape"));
    TROUPE_ASSIGN_OR_RETURN(Tensor * samples, context.AllocateOutput(0, shape));
    TROUPE_ASSIGN_OR_RETURN(
        const Philox start,
        source_.Reserve(context, samples->size() * Philox::kBlocksPerSample));
    return FillRandom(context, start, distribution_, *samples);
  }

 private:
  const RandomSource source_;
  const Distribution distribution_;
  const int shape_input_;  // A generator and any algorithm come before it.
};

// Advances a stream as a Sample of this shape would, and says where it was.
class ReserveSamples final : public Kernel {
 public:
  explicit ReserveSamples(KernelSetup& setup)
      : source_(setup, Source::kStateful, 1) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                            ReadIntVector(context.input(0), "shape"));
    TROUPE_ASSIGN_OR_RETURN(
        const Philox start,
        source_.Reserve(context, static_cast<uint64_t>(NumElements(shape)) *
                                     Philox::kBlocksPerSample));
    context.SetOutput(0, Tensor::Vector<uint64_t>({start.key}));
    context.SetOutput(1, Tensor::Vector<uint64_t>(
                             {start.counter_low(), start.counter_high()}));
    return absl::OkStatus();
  }

 private:
  const RandomSource source_;
};

// One share of the rows of a Sample, with the very numbers that it has there.
class SampleRows final : public Kernel {
 public:
  explicit SampleRows(KernelSetup& setup)
      : source_(setup, Source::kKeyCounter, 1),
        distribution_(Named(setup.attrs.String("distribution"))) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(Shape shape,
                            ReadIntVector(context.input(0), "shape"));
    TROUPE_ASSIGN_OR_RETURN(const Share share,
                            Share::FromTensor(context.input(4)));
    if (shape.empty() || shape[0] != share.rows || NumElements(shape) < 0)
      return InvalidArgument("the shape is ", shape,
                             ", but the graph declares ", share.rows, " rows");
    TROUPE_ASSIGN_OR_RETURN(const Philox start, source_.Reserve(context, 0));
    shape[0] = share.end - share.first;
    TROUPE_ASSIGN_OR_RETURN(Tensor * rows, context.AllocateOutput(0, shape));
    return FillRandomFrom(context, start, distribution_,
                          rows->size() / shape[0] * share.first, *rows);
  }

 private:
  static Distribution Named(const std::string& name) {
    if (name == "normal") return Distribution::kNormal;
    return name == "truncated" ? Distribution::kTruncatedNormal
                               : Distribution::kUniform;
  }

  const RandomSource source_;
  const Distribution distribution_;
};

// The bounds are the last two inputs.
class SampleIntegers final : public Sample {
 public:
  SampleIntegers(KernelSetup& setup, Source source)
      : Sample(setup, source, Distribution::kBits) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& minimum = context.input(context.num_inputs() - 2);
    const Tensor& maximum = context.input(context.num_inputs() - 1);
    TROUPE_RETURN_IF_ERROR(ExpectRank(minimum, 0, "minval"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(maximum, 0, "maxval"));
    TROUPE_RETURN_IF_ERROR(Sample::Compute(context));
    Tensor& samples = context.output(0);
    return Dispatch(IndexTypes(), samples.dtype(), [&]<typename T>() {
      using Bits = std::make_unsigned_t<T>;
      if (samples.size() > 0 && minimum.scalar<T>() >= maximum.scalar<T>()) {
        return InvalidArgument("minval ", minimum.scalar<T>(),
                               " must be less than maxval ",
                               maximum.scalar<T>());
      }
      const Bits lowest = minimum.scalar<Bits>();
      const Bits range = maximum.scalar<Bits>() - lowest;
      for (Bits& sample : samples.flat<Bits>())
        sample = lowest + sample % range;
      return absl::OkStatus();
    });
  }
};

class Shuffle final : public Kernel {
 public:
  Shuffle(KernelSetup& setup, Source source) : source_(setup, source, 1) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    const int64_t rows = input.size() > 1 ? input.dim(0) : 1;
    // Every row but the last takes one word.
    TROUPE_ASSIGN_OR_RETURN(const Philox start,
                            source_.Reserve(context, (rows + 2) / 4));
    if (rows == 1) {
      context.ForwardInput(0, 0);
      return absl::OkStatus();
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor permutation,
                            context.Allocate(DType::kInt64, {rows}));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, input.shape()));
    int64_t* order = permutation.data<int64_t>();
    std::iota(order, order + rows, 0);
    const int64_t row_bytes = input.bytes() / rows;
    WordReader reader(start);
    for (int64_t row = 0; row < rows; ++row) {
      std::swap(order[row], order[row + reader.Word() % (rows - row)]);
      CopyElements(input.dtype(), input.raw() + order[row] * row_bytes,
                   output->raw() + row * row_bytes, input.size() / rows);
    }
    return absl::OkStatus();
  }

 private:
  const RandomSource source_;
};

// Turns logits into running sums of their weights. Those that are not finite
// weigh nothing.
void AccumulateWeights(absl::Span<double> logits) {
  double largest = std::numeric_limits<double>::lowest();
  for (const double logit : logits) {
    if (std::isfinite(logit)) largest = std::max(largest, logit);
  }
  double total = 0;
  for (double& logit : logits) {
    if (std::isfinite(logit)) total += std::exp(logit - largest);
    logit = total;
  }
}

class Multinomial final : public Kernel {
 public:
  Multinomial(KernelSetup& setup, Source source) : source_(setup, source, 2) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& logits = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(logits, 2, "logits"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "num_samples"));
    const int64_t rows = logits.dim(0);
    const int64_t classes = logits.dim(1);
    const int64_t draws = context.input(1).scalar<int32_t>();
    if (classes == 0)
      return InvalidArgument("logits must have at least one class");
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, {rows, draws}));

    const uint64_t words_per_row = (draws + 3) / 4 * 4 * 2;
    TROUPE_ASSIGN_OR_RETURN(
        const Philox start,
        source_.Reserve(context,
                        rows * words_per_row * Philox::kBlocksPerSample));
    TROUPE_ASSIGN_OR_RETURN(Tensor sums,
                            context.Allocate(DType::kDouble, logits.shape()));
    TROUPE_RETURN_IF_ERROR(ConvertElements(logits, sums));
    return Dispatch(IndexTypes(), output->dtype(), [&]<typename T>() {
      WordReader reader(start);
      T* next = output->data<T>();
      for (int64_t row = 0; row < rows; ++row) {
        const absl::Span<double> row_sums =
            sums.flat<double>().subspan(row * classes, classes);
        AccumulateWeights(row_sums);
        for (int64_t draw = 0; draw < draws; ++draw) {
          const double point = reader.UnitDouble() * row_sums.back();
          *next++ = static_cast<T>(
              std::upper_bound(row_sums.begin(), row_sums.end(), point) -
              row_sums.begin());
        }
      }
      return absl::OkStatus();
    });
  }

 private:
  const RandomSource source_;
};

// By the method of Marsaglia and Tsang.
double DrawGamma(RejectionDraws draws, double alpha) {
  if (!(alpha >= 0)) return std::numeric_limits<double>::quiet_NaN();
  if (std::abs(alpha - 1) < std::numeric_limits<double>::epsilon())
    return -std::log(1 - draws.Uniform());
  const double scale = alpha + (alpha < 1 ? 2.0 : -1.0) / 3;
  while (true) {
    const double normal = draws.Normal();
    const double root = 1 + normal / 3 / std::sqrt(scale);
    if (root <= 0) continue;
    const double cube = root * root * root;
    const double square = normal * normal;
    const double uniform = draws.Uniform();
    if (uniform < 1 - 0.0331 * square * square ||
        std::log(uniform) < square / 2 + scale * (1 - cube + std::log(cube)))
      return scale * cube *
             (alpha < 1 ? std::pow(draws.Uniform(), 1 / alpha) : 1);
  }
}

// The result's shape ends with that of alpha, which only the stateful op adds
// itself.
class SampleGamma final : public Kernel {
 public:
  SampleGamma(KernelSetup& setup, Source source)
      : source_(setup, source, 1),
        extends_shape_(source == Source::kStateful) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(Shape shape,
                            ReadIntVector(context.input(0), "shape"));
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor alphas,
        Converted(context, context.input(context.num_inputs() - 1),
                  DType::kDouble));
    const Shape& tail = alphas.shape();
    if (extends_shape_) shape.insert(shape.end(), tail.begin(), tail.end());
    if (shape.size() < tail.size() ||
        !std::equal(tail.rbegin(), tail.rend(), shape.rbegin()))
      return InvalidArgument("shape ", shape, " must end with that of alpha, ",
                             tail);
    TROUPE_ASSIGN_OR_RETURN(Tensor samples,
                            context.Allocate(DType::kDouble, shape));
    TROUPE_ASSIGN_OR_RETURN(
        const Philox start,
        source_.Reserve(context, samples.size() * Philox::kBlocksPerSample));
    for (int64_t i = 0; i < samples.size(); ++i) {
      const int64_t alpha = i % alphas.size();
      const int64_t turn =
          alpha * (samples.size() / alphas.size()) + i / alphas.size();
      samples.data<double>()[i] = DrawGamma(
          RejectionDraws(start.Skipped(turn * Philox::kBlocksPerSample)),
          alphas.data<double>()[alpha]);
    }
    return SetConvertedOutput(context, 0, samples);
  }

 private:
  const RandomSource source_;
  const bool extends_shape_;
};

}  // namespace

void AddRandomKernels(KernelRegistry& kernels) {
  const auto add = [&](const char* stateful, const std::string& stateless,
                       Distribution distribution) {
    if (stateful != nullptr)
      kernels.Add(stateful, KernelOf<Sample>(Source::kStateful, distribution));
    kernels.Add(stateless, KernelOf<Sample>(Source::kSeed, distribution));
    kernels.Add(stateless + "V2",
                KernelOf<Sample>(Source::kKeyCounter, distribution));
  };
  add("RandomUniform", "StatelessRandomUniform", Distribution::kUniform);
  add("RandomStandardNormal", "StatelessRandomNormal", Distribution::kNormal);
  add("TruncatedNormal", "StatelessTruncatedNormal",
      Distribution::kTruncatedNormal);
  add(nullptr, "StatelessRandomUniformFullInt", Distribution::kBits);
  for (const auto& [op, distribution] :
       {std::pair("StatefulUniform", Distribution::kUniform),
        {"StatefulStandardNormal", Distribution::kNormal},
        {"StatefulStandardNormalV2", Distribution::kNormal},
        {"StatefulTruncatedNormal", Distribution::kTruncatedNormal},
        {"StatefulUniformFullInt", Distribution::kBits}})
    kernels.Add(op, KernelOf<Sample>(Source::kGenerator, distribution));
  kernels.Add("StatefulUniformInt",
              KernelOf<SampleIntegers>(Source::kGenerator));
  kernels.Add("NonDeterministicInts",
              KernelOf<Sample>(Source::kStateful, Distribution::kBits));
  kernels.Add("_RandomRows", KernelOf<SampleRows>());
  kernels.Add("_ReserveRandom", KernelOf<ReserveSamples>());
  kernels.Add("RandomUniformInt", KernelOf<SampleIntegers>(Source::kStateful));
  kernels.Add("StatelessRandomUniformInt",
              KernelOf<SampleIntegers>(Source::kSeed));
  kernels.Add("StatelessRandomUniformIntV2",
              KernelOf<SampleIntegers>(Source::kKeyCounter));
  kernels.Add("RandomGamma", KernelOf<SampleGamma>(Source::kStateful));
  kernels.Add("StatelessRandomGammaV2", KernelOf<SampleGamma>(Source::kSeed));
  kernels.Add("StatelessRandomGammaV3",
              KernelOf<SampleGamma>(Source::kKeyCounter));
  kernels.Add("RandomShuffle", KernelOf<Shuffle>(Source::kStateful));
  kernels.Add("StatelessShuffle", KernelOf<Shuffle>(Source::kKeyCounter));
  kernels.Add("Multinomial", KernelOf<Multinomial>(Source::kStateful));
  kernels.Add("StatelessMultinomial", KernelOf<Multinomial>(Source::kSeed));
}

}  // namespace troupe
