// Ops that rank elements or search sorted ones, along the last axis.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "runtime/kernels/array/swap_axes.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/math/elementwise.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

// An integer that orders as `value` does, with NaN above all. Ranking keys
// instead of values needs one copy of the sorting code, and a total order.
template <typename T>
int64_t SortKey(T value) {
  constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return kHighest;
    const auto magnitude = std::bit_cast<int64_t>(std::abs(double{value}));
    return value < 0 ? -magnitude : magnitude;
  } else if constexpr (std::is_unsigned_v<T>) {
    return static_cast<int64_t>(value) ^ ~kHighest;
  } else {
    return value;
  }
}

struct Candidate {
  // Better candidates sort first. Of equal ones, the earlier is better.
  bool operator<(const Candidate& other) const {
    return key != other.key ? key > other.key : index < other.index;
  }

  int64_t key;
  int64_t index;
};

// Moves the worst candidate to the last place, leaving a heap of the others.
[[gnu::noinline]] void DropWorst(absl::Span<Candidate> heap) {
  std::pop_heap(heap.begin(), heap.end());
}

// Which elements of each row are wanted: those with ranks in [first, count).
struct Ranks {
  int64_t first;
  int64_t count;
  bool largest = true;
  bool sorted = true;  // If not, they may stay in a heap, as in TensorFlow.
};

// Puts a row's best elements in `best`, which has one spare place after them.
template <typename T>
void RankRow(const char* elements, int64_t length, const Ranks& ranks,
             absl::Span<Candidate> best) {
  const T* row = reinterpret_cast<const T*>(elements);
  const int64_t flip = ranks.largest ? 0 : -1;
  int64_t next = 0;
  for (; next < std::min(length, ranks.count + 1); ++next)
    best[next] = {SortKey(row[next]) ^ flip, next};
  if (ranks.count < length) {
    std::make_heap(best.begin(), best.end());
    DropWorst(best);
  }
  for (; next < length; ++next) {
    const int64_t key = SortKey(row[next]) ^ flip;
    if (key <= best.front().key) continue;
    const absl::Span<Candidate> heap = best.first(ranks.count);
    DropWorst(heap);
    heap.back() = {key, next};
    std::push_heap(heap.begin(), heap.end());
  }
  if (ranks.sorted || ranks.count == length)
    std::sort(best.begin(), best.end() - 1);
}

// Ranks each row of `input`, which is not empty, and writes the wanted elements
// to `values` and their positions to `positions`, if given.
absl::Status Rank(const KernelContext& context, const Tensor& input,
                  const Ranks& ranks, Tensor& values, int64_t* positions) {
  const int64_t count = ranks.count;
  const int64_t wanted = count - ranks.first;
  using RankFunction = decltype(&RankRow<float>);
  TROUPE_ASSIGN_OR_RETURN(
      const RankFunction rank_row,
      Dispatch(RealTypes(), input.dtype(),
               []<typename T>() -> absl::StatusOr<RankFunction> {
                 return &RankRow<T>;
               }));
  const int64_t length = input.shape().back();
  const int64_t rows = input.size() / length;
  TROUPE_ASSIGN_OR_RETURN(
      Tensor scratch, context.Allocate(DType::kInt64, {rows, count + 1, 2}));
  const size_t element_size = ElementSize(input.dtype());
  context.device().ParallelFor(
      rows, 3 * length + 50 * count, [&](int64_t begin, int64_t end) {
        const absl::Span<Candidate> best(
            scratch.data<Candidate>() + begin * (count + 1), count + 1);
        int64_t next = begin * wanted;
        for (int64_t row = begin; row < end; ++row) {
          const char* elements = input.raw() + row * length * element_size;
          rank_row(elements, length, ranks, best);
          for (const Candidate& candidate : best.subspan(ranks.first, wanted)) {
            std::memcpy(values.raw() + next * element_size,
                        elements + candidate.index * element_size,
                        element_size);
            if (positions != nullptr) positions[next] = candidate.index;
            ++next;
          }
        }
      });
  return absl::OkStatus();
}

// For ops whose first version has k as an attribute, and whose second has it as
// the input at `input`.
class KernelWithK : public Kernel {
 public:
  explicit KernelWithK(KernelSetup& setup) : k_(setup.attrs.Int("k")) {}

 protected:
  absl::StatusOr<int64_t> ReadK(const KernelContext& context, int input) const {
    if (input >= context.num_inputs()) return k_;
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(input), 0, "k"));
    return ReadInt(context.input(input), "k");
  }

 private:
  const int64_t k_;
};

class TopK final : public KernelWithK {
 public:
  explicit TopK(KernelSetup& setup)
      : KernelWithK(setup), sorted_(setup.attrs.Bool("sorted")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(input, 1, "input"));
    TROUPE_ASSIGN_OR_RETURN(const int64_t k, ReadK(context, 1));
    Shape shape = input.shape();
    if (k < 0 || k > shape.back())
      return InvalidArgument("k must be in [0, ", shape.back(), "], but is ",
                             k);
    shape.back() = k;
    TROUPE_ASSIGN_OR_RETURN(Tensor * values, context.AllocateOutput(0, shape));
    TROUPE_ASSIGN_OR_RETURN(Tensor positions,
                            context.Allocate(DType::kInt64, shape));
    if (values->size() > 0)
      TROUPE_RETURN_IF_ERROR(Rank(context, input,
                                  {.first = 0, .count = k, .sorted = sorted_},
                                  *values, positions.data<int64_t>()));
    return SetIntOutput(context, 1, shape, positions.flat<int64_t>());
  }

 private:
  const bool sorted_;
};

// The exact answer meets any recall_target.
class ApproxTopK final : public Kernel {
 public:
  explicit ApproxTopK(KernelSetup& setup)
      : k_(setup.attrs.Int("k")),
        axis_(setup.attrs.Int("reduction_dimension")),
        largest_(setup.attrs.Bool("is_max_k")) {}

  absl::Status Compute(KernelContext& context) override {
    const int last = context.input(0).rank() - 1;
    TROUPE_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axis_, last + 1));
    TROUPE_ASSIGN_OR_RETURN(const Tensor input,
                            AxesSwapped(context, context.input(0), axis, last));
    Shape shape = input.shape();
    if (k_ > shape.back())
      return InvalidArgument("k must be in [0, ", shape.back(), "], but is ",
                             k_);
    shape.back() = k_;
    TROUPE_ASSIGN_OR_RETURN(Tensor values,
                            context.Allocate(input.dtype(), shape));
    TROUPE_ASSIGN_OR_RETURN(Tensor positions,
                            context.Allocate(DType::kInt64, shape));
    if (values.size() > 0)
      TROUPE_RETURN_IF_ERROR(
          Rank(context, input, {.first = 0, .count = k_, .largest = largest_},
               values, positions.data<int64_t>()));
    TROUPE_ASSIGN_OR_RETURN(context.output(0),
                            AxesSwapped(context, values, axis, last));
    TROUPE_ASSIGN_OR_RETURN(positions,
                            AxesSwapped(context, positions, axis, last));
    return SetIntOutput(context, 1, positions.shape(),
                        positions.flat<int64_t>());
  }

 private:
  const int64_t k_;
  const int64_t axis_;
  const bool largest_;
};

class NthElement final : public Kernel {
 public:
  explicit NthElement(KernelSetup& setup)
      : reverse_(setup.attrs.Bool("reverse")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(input, 1, "input"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "n"));
    const int64_t n = context.input(1).scalar<int32_t>();
    Shape shape = input.shape();
    if (n < 0 || n >= shape.back())
      return InvalidArgument("n must be in [0, ", shape.back(), "), but is ",
                             n);
    shape.pop_back();
    TROUPE_ASSIGN_OR_RETURN(Tensor * values, context.AllocateOutput(0, shape));
    if (values->size() == 0) return absl::OkStatus();
    return Rank(context, input,
                {.first = n, .count = n + 1, .largest = reverse_}, *values,
                nullptr);
  }

 private:
  const bool reverse_;
};

class InTopK final : public KernelWithK {
 public:
  using KernelWithK::KernelWithK;

  absl::Status Compute(KernelContext& context) override {
    const Tensor& predictions = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(predictions, 2, "predictions"));
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(context.input(1), {predictions.dim(0)}, "targets"));
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor targets,
        Converted(context, context.input(1), DType::kInt64));
    TROUPE_ASSIGN_OR_RETURN(const int64_t k, ReadK(context, 2));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, targets.shape()));
    const int64_t classes = predictions.dim(1);
    for (int64_t row = 0; row < targets.size(); ++row) {
      output->data<bool>()[row] =
          IsInTop(predictions.flat<float>().subspan(row * classes, classes),
                  targets.data<int64_t>()[row], k);
    }
    return absl::OkStatus();
  }

 private:
  static bool IsInTop(absl::Span<const float> scores, int64_t target,
                      int64_t k) {
    if (target < 0 || target >= std::ssize(scores)) return false;
    int64_t better = 0;
    for (const float score : scores) {
      if (!std::isfinite(score)) return false;
      better += score > scores[target];
    }
    return better < k;
  }
};

// How many leading elements of `sorted` are below `value`, or for kUpper are
// not above it. Unsorted elements give some position in range.
template <bool kUpper, typename T>
int64_t Bound(absl::Span<const T> sorted, T value) {
  return std::partition_point(
             sorted.begin(), sorted.end(),
             [value](T x) { return kUpper ? !(value < x) : x < value; }) -
         sorted.begin();
}

template <bool kUpper>
absl::Status SearchSorted(KernelContext& context) {
  const Tensor& sorted = context.input(0);
  const Tensor& values = context.input(1);
  TROUPE_RETURN_IF_ERROR(ExpectRank(sorted, 2, "sorted_inputs"));
  TROUPE_RETURN_IF_ERROR(ExpectRank(values, 2, "values"));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(values, {sorted.dim(0), values.dim(1)}, "values"));
  TROUPE_ASSIGN_OR_RETURN(Tensor positions,
                          context.Allocate(DType::kInt64, values.shape()));
  const int64_t length = sorted.dim(1);
  return Dispatch(RealTypes(), sorted.dtype(), [&]<typename T>() {
    for (int64_t i = 0; i < values.size(); ++i) {
      positions.data<int64_t>()[i] = Bound<kUpper>(
          sorted.flat<T>().subspan(i / values.dim(1) * length, length),
          values.data<T>()[i]);
    }
    return SetIntOutput(context, 0, values.shape(), positions.flat<int64_t>());
  });
}

class Bucketize final : public Kernel {
 public:
  explicit Bucketize(KernelSetup& setup) {
    const std::vector<float>& boundaries = setup.attrs.Floats("boundaries");
    boundaries_.assign(boundaries.begin(), boundaries.end());
    if (!std::is_sorted(boundaries_.begin(), boundaries_.end()))
      setup.Fail(InvalidArgument("boundaries must be sorted"));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, input.shape()));
    return Dispatch(NumberTypes(), input.dtype(), [&]<typename T>() {
      // Integers are rounded to float first, as the boundaries were.
      using Compared = std::common_type_t<T, float>;
      for (int64_t i = 0; i < input.size(); ++i) {
        output->data<int32_t>()[i] = static_cast<int32_t>(Bound<true, double>(
            boundaries_, static_cast<Compared>(input.data<T>()[i])));
      }
      return absl::OkStatus();
    });
  }

 private:
  std::vector<double> boundaries_;
};

}  // namespace

void AddOrderKernels(KernelRegistry& kernels) {
  constexpr Widening kAll = Widening::kFloatsAndInts;
  for (const char* op : {"TopK", "TopKV2"})
    kernels.Add(op, Widened(KernelOf<TopK>(), kAll));
  for (const char* op : {"InTopK", "InTopKV2"})
    kernels.Add(op, KernelOf<InTopK>());
  kernels.Add("ApproxTopK", Widened(KernelOf<ApproxTopK>(), kAll));
  kernels.Add("NthElement", Widened(KernelOf<NthElement>(), kAll));
  kernels.Add("LowerBound", Widened(SearchSorted<false>, kAll));
  kernels.Add("UpperBound", Widened(SearchSorted<true>, kAll));
  kernels.Add("Bucketize", KernelOf<Bucketize>());
}

}  // namespace troupe
