// Ops that combine the rows of a tensor in groups, named by segment ids.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <string>

#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/complex.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/math/arithmetic.h"
#include "runtime/kernels/math/math_kernels.h"

namespace troupe {
namespace {

using Ids = absl::Span<const int64_t>;

// What a segment without rows holds.
enum class Empty { kZero, kOne, kLowest, kHighest };
// What a segment's sum is divided by.
enum class Divisor { kNone, kCount, kRootOfCount };

struct Combination {
  LoopTable (*loops)();
  Empty empty;
  Divisor divisor = Divisor::kNone;
};

// The extreme finite value of `declared`, which is T or is widened to T.
template <typename T>
T Extreme(DType declared, bool lowest) {
  using Limits = std::numeric_limits<T>;
  if (declared == kDTypeOf<T>) return lowest ? Limits::lowest() : Limits::max();
  if (IsFloating(declared)) {
    const double highest = declared == DType::kHalf ? 0x1.ffcp15 : 0x1.fep127;
    return static_cast<T>(lowest ? -highest : highest);
  }
  const bool is_signed = declared == DType::kInt8 || declared == DType::kInt16;
  const int64_t span = int64_t{1} << (8 * ElementSize(declared) - is_signed);
  return static_cast<T>(lowest ? (is_signed ? -span : 0) : span - 1);
}

absl::Status ExpectIdsBelow(Ids ids, int64_t limit, bool allow_negative,
                            const char* what) {
  for (const int64_t id : ids) {
    if (id >= limit || (id < 0 && !allow_negative))
      return InvalidArgument(what, " holds ", id, ", which is outside [0, ",
                             limit, ")");
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ReadIdVector(const KernelContext& context, int input,
                                    const char* what) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(input), 1, what));
  return AsIndices(context, context.input(input));
}

absl::StatusOr<int64_t> ReadCount(const Tensor& tensor, const char* what) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t count, ReadInt(tensor, what));
  if (count < 0)
    return InvalidArgument(what, " must not be negative, but is ", count);
  return count;
}

// Checks that the ids are sorted and in range. The number of segments is the
// input at `count_input` if the op has one, and otherwise follows from the ids.
absl::StatusOr<int64_t> CountSortedSegments(const KernelContext& context,
                                            Ids ids, int count_input) {
  if (!std::is_sorted(ids.begin(), ids.end()))
    return InvalidArgument("segment_ids must be sorted");
  int64_t count = ids.empty() ? 0 : Plus()(ids.back(), int64_t{1});
  if (count_input < context.num_inputs()) {
    TROUPE_ASSIGN_OR_RETURN(
        count, ReadCount(context.input(count_input), "num_segments"));
  }
  TROUPE_RETURN_IF_ERROR(ExpectIdsBelow(ids, count, false, "segment_ids"));
  return count;
}

// Divides each row by a function of how often `ids` names it.
absl::Status DivideRows(const KernelContext& context, Divisor divisor, Ids ids,
                        Tensor& rows) {
  if (divisor == Divisor::kNone || rows.size() == 0) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(Tensor counts,
                          context.Allocate(DType::kInt64, {rows.dim(0)}));
  SetZero(counts);
  for (const int64_t id : ids) ++counts.data<int64_t>()[id];
  Tensor parts = PartsOf(rows);
  const int64_t width = parts.size() / rows.dim(0);
  return Dispatch(NumberTypes(), parts.dtype(), [&]<typename T>() {
    for (int64_t row = 0; row < rows.dim(0); ++row) {
      const int64_t count = counts.data<int64_t>()[row];
      if (count <= 1) continue;
      const T by =
          static_cast<T>(divisor == Divisor::kCount ? count : std::sqrt(count));
      for (T& value : parts.flat<T>().subspan(row * width, width)) value /= by;
    }
    return absl::OkStatus();
  });
}

// Row sources[i] of the data, or row i if there are no sources, goes into row
// targets[i] of the output. A negative target drops it. All are in range.
struct Routing {
  Ids targets;
  Ids sources;
  int64_t segments = 0;
  int row_axes = 1;  // How many leading axes of the data number its rows.
  // If set, a segment starts as its first row and not as the empty value.
  bool sorted = false;
  // The input that holds what the segments start as, if there is one.
  std::optional<int> start_input;
};

class SegmentKernel : public Kernel {
 public:
  SegmentKernel(KernelSetup& setup, Combination combination, DType declared)
      : combination_(combination),
        declared_(declared),
        loop_(combination.loops().Find(setup.input_types[0])) {
    if (loop_ == nullptr) setup.Fail(UnsupportedType(declared));
  }

 protected:
  // Sets output 0.
  absl::Status Combine(KernelContext& context, const Tensor& data,
                       const Routing& routing) const {
    Shape shape = {routing.segments};
    shape.insert(shape.end(), data.shape().begin() + routing.row_axes,
                 data.shape().end());
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            StartOutput(context, shape, routing.start_input));
    if (output->size() == 0) return absl::OkStatus();
    const int64_t width = output->size() / routing.segments;
    const size_t row_bytes = output->bytes() / routing.segments;
    const int64_t rows = std::ssize(routing.targets);
    // Each thread owns some segments, so their rows arrive in a fixed order.
    context.device().ParallelFor(
        routing.segments, (rows / routing.segments + 1) * width,
        [&](int64_t begin, int64_t end) {
          for (int64_t i = 0; i < rows; ++i) {
            const int64_t target = routing.targets[i];
            if (target < begin || target >= end) continue;
            char* total = output->raw() + target * row_bytes;
            const char* row =
                data.raw() +
                (routing.sources.empty() ? i : routing.sources[i]) * row_bytes;
            if (routing.sorted &&
                (i == 0 || routing.targets[i - 1] != target)) {
              std::memcpy(total, row, row_bytes);
            } else {
              const void* const operands[] = {total, row};
              loop_(operands, total, width, 0);
            }
          }
        });
    return absl::OkStatus();
  }

  absl::Status CombineSorted(KernelContext& context, Ids ids, Ids sources,
                             int count_input) const {
    TROUPE_ASSIGN_OR_RETURN(const int64_t segments,
                            CountSortedSegments(context, ids, count_input));
    TROUPE_RETURN_IF_ERROR(Combine(context, context.input(0),
                                   {.targets = ids,
                                    .sources = sources,
                                    .segments = segments,
                                    .sorted = true}));
    return DivideRows(context, divisor(), ids, context.output(0));
  }

  Divisor divisor() const { return combination_.divisor; }

 private:
  absl::StatusOr<Tensor*> StartOutput(KernelContext& context,
                                      const Shape& shape,
                                      std::optional<int> start_input) const {
    if (!start_input) {
      TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                              context.AllocateOutput(0, shape));
      if (output->size() > 0) TROUPE_RETURN_IF_ERROR(FillEmpty(*output));
      return output;
    }
    const Tensor& start = context.input(*start_input);
    TROUPE_RETURN_IF_ERROR(ExpectShape(start, shape, "the sums so far"));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutputOver(*start_input, 0));
    if (output->raw() != start.raw())
      std::copy_n(start.raw(), start.bytes(), output->raw());
    return output;
  }

  absl::Status FillEmpty(Tensor& output) const {
    const Empty empty = combination_.empty;
    if (empty == Empty::kZero) {
      SetZero(output);
      return absl::OkStatus();
    }
    if (empty == Empty::kOne) {
      return Dispatch(ArithmeticTypes(), output.dtype(), [&]<typename T>() {
        std::fill_n(output.data<T>(), output.size(), T{1});
        return absl::OkStatus();
      });
    }
    return Dispatch(RealTypes(), output.dtype(), [&]<typename T>() {
      std::fill_n(output.data<T>(), output.size(),
                  Extreme<T>(declared_, empty == Empty::kLowest));
      return absl::OkStatus();
    });
  }

  const Combination combination_;
  const DType declared_;  // The data's type before any widening.
  const Loop loop_;
};

class SortedSegments final : public SegmentKernel {
 public:
  using SegmentKernel::SegmentKernel;

  absl::Status Compute(KernelContext& context) override {
    const Tensor& data = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(data, 1, "data"));
    TROUPE_ASSIGN_OR_RETURN(const Tensor ids,
                            ReadIdVector(context, 1, "segment_ids"));
    TROUPE_RETURN_IF_ERROR(ExpectShape(ids, {data.dim(0)}, "segment_ids"));
    return CombineSorted(context, ids.flat<int64_t>(), {}, /*count_input=*/2);
  }
};

class UnsortedSegments final : public SegmentKernel {
 public:
  using SegmentKernel::SegmentKernel;

  absl::Status Compute(KernelContext& context) override {
    const Tensor& data = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Tensor ids,
                            AsIndices(context, context.input(1)));
    TROUPE_RETURN_IF_ERROR(ExpectShape(
        ids, Ids(data.shape()).subspan(0, ids.rank()), "segment_ids"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "num_segments"));
    TROUPE_ASSIGN_OR_RETURN(const int64_t segments,
                            ReadCount(context.input(2), "num_segments"));
    if (data.size() > 0)
      TROUPE_RETURN_IF_ERROR(
          ExpectIdsBelow(ids.flat<int64_t>(), segments, true, "segment_ids"));
    Routing routing = {.targets = ids.flat<int64_t>(),
                       .segments = segments,
                       .row_axes = ids.rank()};
    if (context.num_inputs() > 3) routing.start_input = 3;
    return Combine(context, data, routing);
  }
};

// Inputs 1 and 2 of the SparseSegment ops and their gradients.
struct Selection {
  Tensor indices;
  Tensor ids;
};

absl::StatusOr<Selection> ReadSelection(const KernelContext& context) {
  TROUPE_RETURN_IF_ERROR(
      ExpectRankAtLeast(context.input(0), 1, "the first input"));
  Selection selection;
  TROUPE_ASSIGN_OR_RETURN(selection.indices,
                          ReadIdVector(context, 1, "indices"));
  TROUPE_ASSIGN_OR_RETURN(selection.ids,
                          ReadIdVector(context, 2, "segment_ids"));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(selection.ids, selection.indices.shape(), "segment_ids"));
  return selection;
}

class SparseSegments final : public SegmentKernel {
 public:
  using SegmentKernel::SegmentKernel;

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Selection selection, ReadSelection(context));
    const Ids indices = selection.indices.flat<int64_t>();
    TROUPE_RETURN_IF_ERROR(
        ExpectIdsBelow(indices, context.input(0).dim(0), false, "indices"));
    return CombineSorted(context, selection.ids.flat<int64_t>(), indices,
                         /*count_input=*/3);
  }
};

// The V2 forms give only the rows that were used, and their indices.
class SparseSegmentsGrad final : public SegmentKernel {
 public:
  using SegmentKernel::SegmentKernel;

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(Selection selection, ReadSelection(context));
    TROUPE_ASSIGN_OR_RETURN(int64_t rows,
                            ReadCount(context.input(3), "output_dim0"));
    Tensor gradient = context.input(0);
    const Ids ids = selection.ids.flat<int64_t>();
    TROUPE_RETURN_IF_ERROR(
        ExpectIdsBelow(ids, gradient.dim(0), false, "segment_ids"));
    TROUPE_RETURN_IF_ERROR(ExpectIdsBelow(selection.indices.flat<int64_t>(),
                                          rows, false, "indices"));
    if (divisor() != Divisor::kNone) {
      TROUPE_ASSIGN_OR_RETURN(gradient,
                              context.device().allocator().Copy(gradient));
      TROUPE_RETURN_IF_ERROR(DivideRows(context, divisor(), ids, gradient));
    }
    if (context.num_outputs() > 1) {
      TROUPE_ASSIGN_OR_RETURN(selection.indices,
                              Renumber(context, selection.indices));
      rows = context.output(1).size();
    }
    return Combine(context, gradient,
                   {.targets = selection.indices.flat<int64_t>(),
                    .sources = ids,
                    .segments = rows});
  }

 private:
  // Sets output 1 to the distinct indices, and returns each index's place
  // there.
  static absl::StatusOr<Tensor> Renumber(KernelContext& context,
                                         const Tensor& indices) {
    TROUPE_ASSIGN_OR_RETURN(Tensor sorted,
                            context.device().allocator().Copy(indices));
    TROUPE_ASSIGN_OR_RETURN(Tensor places,
                            context.Allocate(DType::kInt64, indices.shape()));
    int64_t* first = sorted.data<int64_t>();
    std::sort(first, first + sorted.size());
    int64_t* last = std::unique(first, first + sorted.size());
    for (int64_t i = 0; i < indices.size(); ++i)
      places.data<int64_t>()[i] =
          std::lower_bound(first, last, indices.data<int64_t>()[i]) - first;
    TROUPE_RETURN_IF_ERROR(
        SetIntVectorOutput(context, 1, Ids(first, last - first)));
    return places;
  }
};

template <typename K>
KernelFactory Segments(Combination combination) {
  return [combination](KernelSetup& setup) {
    return Widened(KernelOf<K>(combination, setup.input_types[0]),
                   Widening::kFloatsAndInts)(setup);
  };
}

}  // namespace

void AddSegmentKernels(KernelRegistry& kernels) {
  using Named = std::pair<std::string, Combination>;
  const Named sum = {"Sum", {AddLoops, Empty::kZero}};
  const Named mean = {"Mean", {AddLoops, Empty::kZero, Divisor::kCount}};
  const Named root = {"SqrtN", {AddLoops, Empty::kZero, Divisor::kRootOfCount}};
  const Named product = {"Prod", {MultiplyLoops, Empty::kOne}};
  const Named max = {"Max", {MaximumLoops, Empty::kLowest}};
  const Named min = {"Min", {MinimumLoops, Empty::kHighest}};

  for (const auto& [name, combination] : {sum, mean, product})
    kernels.Add("Segment" + name, Segments<SortedSegments>(combination));
  for (const auto& [name, combination] : {max, min})
    kernels.Add("Segment" + name,
                Segments<SortedSegments>({combination.loops, Empty::kZero}));
  for (const auto& [name, combination] : {sum, product, max, min}) {
    kernels.Add("Segment" + name + "V2", Segments<SortedSegments>(combination));
    kernels.Add("UnsortedSegment" + name,
                Segments<UnsortedSegments>(combination));
  }
  kernels.Add("_AddToSegments", Segments<UnsortedSegments>(sum.second));
  for (const auto& [name, combination] : {sum, mean, root}) {
    const std::string op = "SparseSegment" + name;
    kernels.Add(op, Segments<SparseSegments>(combination));
    kernels.Add(op + "WithNumSegments", Segments<SparseSegments>(combination));
    kernels.Add(op + "Grad", Segments<SparseSegmentsGrad>(combination));
    kernels.Add(op + "GradV2", Segments<SparseSegmentsGrad>(combination));
  }
}

}  // namespace troupe
