// The steps of k-means: choosing the first centres, and finding the nearest.
// The random ones draw what TensorFlow draws from the same seed.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/numerics/numerics_kernels.h"
#include "runtime/kernels/random/philox.h"

namespace troupe {
namespace {

float SquaredDistance(const Tensor& a, int64_t i, const Tensor& b, int64_t j) {
  const int64_t width = a.dim(1);
  const float* const x = a.data<float>() + i * width;
  const float* const y = b.data<float>() + j * width;
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t k = 0; k < width; ++k) sum += (x[k] - y[k]) * (x[k] - y[k]);
  return sum;
}

absl::StatusOr<int64_t> ScalarArgument(const KernelContext& context, int input,
                                       const char* name) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(input), 0, name));
  return context.input(input).scalar<int64_t>();
}

absl::Status NearestNeighbors(KernelContext& context) {
  const Tensor& points = context.input(0);
  const Tensor& centers = context.input(1);
  TROUPE_RETURN_IF_ERROR(ExpectRank(points, 2, "points"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(centers, 2, "centers"));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(centers, {centers.dim(0), points.dim(1)}, "centers"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t asked, ScalarArgument(context, 2, "k"));
  const int64_t k = std::min(asked, centers.dim(0));
  TROUPE_ASSIGN_OR_RETURN(Tensor * indices,
                          context.AllocateOutput(0, {points.dim(0), k}));
  TROUPE_ASSIGN_OR_RETURN(Tensor * distances,
                          context.AllocateOutput(1, {points.dim(0), k}));
  if (k == 0) return absl::OkStatus();
  const auto search = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end && context.stop().Check().ok(); ++i) {
      int64_t* const nearest = indices->data<int64_t>() + i * k;
      float* const best = distances->data<float>() + i * k;
      for (int64_t j = 0; j < centers.dim(0); ++j) {
        const float distance = SquaredDistance(points, i, centers, j);
        const auto beats = [&](float other) {
          return distance < other ||
                 (std::isnan(other) && !std::isnan(distance));
        };
        if (j % 1024 == 1023 && !context.stop().Check().ok()) return;
        if (j >= k && !beats(best[k - 1])) continue;
        int64_t place = std::min(j, k - 1);
        for (; place > 0 && beats(best[place - 1]); --place) {
          best[place] = best[place - 1];
          nearest[place] = nearest[place - 1];
        }
        best[place] = distance;
        nearest[place] = j;
      }
    }
  };
  context.device().ParallelFor(points.dim(0), centers.size() + k, search);
  return context.stop().Check();
}

// Arthur and Vassilvitskii's k-means++. Each centre is a point, drawn in
// proportion to its squared distance from the centres so far.
class CenterDraws {
 public:
  // `scratch` has four rows of floats, with a place for each point.
  CenterDraws(const Tensor& points, int64_t seed, Tensor& scratch)
      : points_(points),
        count_(points.dim(0)),
        words_(Philox{static_cast<uint64_t>(seed)}),
        distances_(scratch.data<float>()),
        totals_(distances_ + count_),
        trial_(totals_ + count_),
        best_(trial_ + count_) {
    std::fill_n(distances_, count_, std::numeric_limits<float>::infinity());
  }

  // Of several draws, takes the one that leaves the points nearest.
  absl::StatusOr<int64_t> Next(absl::Span<const int64_t> taken, int64_t retries,
                               const StopSignal& stop) {
    std::partial_sum(distances_, distances_ + count_, totals_);
    int64_t chosen = -1;
    float least = 0;
    for (; retries >= 0; --retries) {
      TROUPE_RETURN_IF_ERROR(stop.Check());
      const int64_t center = taken.empty() ? DrawAny() : DrawDistant(taken);
      float sum = 0;
      for (int64_t i = 0; i < count_; ++i) {
        sum += trial_[i] = std::min(
            distances_[i], SquaredDistance(points_, i, points_, center));
      }
      if (chosen >= 0 && !(sum < least)) continue;
      chosen = center;
      least = sum;
      std::swap(trial_, best_);
    }
    std::swap(distances_, best_);
    return chosen;
  }

 private:
  int64_t DrawAny() {
    const uint64_t count = count_;
    while (true) {
      const uint64_t low = words_.Word();
      const uint64_t bits = uint64_t{words_.Word()} << 32 | low;
      if (std::has_single_bit(count) || bits > ~uint64_t{0} % count)
        return static_cast<int64_t>(bits % count);
    }
  }

  // If the points that are left all lie on centres, it is the first of those.
  int64_t DrawDistant(absl::Span<const int64_t> taken) {
    constexpr int kMostDraws = 64;
    const auto is_taken = [&](int64_t point) {
      return std::find(taken.begin(), taken.end(), point) != taken.end();
    };
    for (int draw = 0; draw < kMostDraws; ++draw) {
      const float place = words_.UnitFloat() * totals_[count_ - 1];
      const int64_t point =
          std::lower_bound(totals_, totals_ + count_ - 1, place) - totals_;
      if (!is_taken(point)) return point;
    }
    int64_t point = 0;
    while (is_taken(point)) ++point;
    return point;
  }

  const Tensor& points_;
  const int64_t count_;
  WordReader words_;
  float* distances_;  // From each point to its nearest centre.
  float* const totals_;
  float* trial_;
  float* best_;
};

absl::Status KmeansPlusPlus(KernelContext& context) {
  const Tensor& points = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRank(points, 2, "points"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t count,
                          ScalarArgument(context, 1, "num_to_sample"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t seed,
                          ScalarArgument(context, 2, "seed"));
  TROUPE_ASSIGN_OR_RETURN(int64_t retries,
                          ScalarArgument(context, 3, "num_retries_per_sample"));
  if (count < 1 || count > points.dim(0)) {
    return InvalidArgument("num_to_sample must be in [1, ", points.dim(0),
                           "], but is ", count);
  }
  if (retries < 0) retries = 2 + static_cast<int64_t>(std::log(count));
  TROUPE_ASSIGN_OR_RETURN(Tensor scratch,
                          context.Allocate(DType::kFloat, {4, points.dim(0)}));
  TROUPE_ASSIGN_OR_RETURN(Tensor chosen, IndexVector(context, count));
  const absl::Span<int64_t> centers = chosen.flat<int64_t>();
  CenterDraws draws(points, seed, scratch);
  for (int64_t i = 0; i < count; ++i) {
    TROUPE_ASSIGN_OR_RETURN(
        centers[i], draws.Next(centers.first(i), retries, context.stop()));
  }
  return SetOutputToRows(context, 0, {count, points.dim(1)}, points, centers);
}

// One Markov chain of Bachem's k-MC2 over the candidates' distances.
absl::Status Kmc2Chain(KernelContext& context) {
  const Tensor& candidates = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRank(candidates, 1, "distances"));
  TROUPE_ASSIGN_OR_RETURN(const int64_t seed,
                          ScalarArgument(context, 1, "seed"));
  if (candidates.size() == 0) return InvalidArgument("distances is empty");
  const float* const distances = candidates.data<float>();
  WordReader words(Philox{static_cast<uint64_t>(seed)});
  int64_t chosen = 0;
  for (int64_t i = 1; i < candidates.size(); ++i) {
    if (distances[i] > words.UnitFloat() * distances[chosen]) chosen = i;
  }
  return context.SetScalarOutput(0, chosen);
}

}  // namespace

void AddClusteringKernels(KernelRegistry& kernels) {
  kernels.Add("KMC2ChainInitialization", Kmc2Chain);
  kernels.Add("KmeansPlusPlusInitialization", KmeansPlusPlus);
  kernels.Add("NearestNeighbors", NearestNeighbors);
}

}  // namespace troupe
