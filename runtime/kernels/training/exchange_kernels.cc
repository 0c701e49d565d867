// The computing parts of collectives, whose transfers are ordinary edges.
// `shares` holds each replica's fraction of the batch.
#include <algorithm>
#include <cmath>

#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/convert.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/training/training_kernels.h"

namespace troupe {
namespace {

// Where the part with this index starts, of `parts` that are as equal as can
// be.
int64_t PartStart(int64_t size, int index, int parts) {
  return size / parts * index + size % parts * index / parts;
}

// Sets output 0 to the elements of the first `count` inputs, one after another.
absl::Status Join(KernelContext& context, int count,
                  absl::Span<const int64_t> shape) {
  int64_t size = 0;
  for (int i = 0; i < count; ++i) size += context.input(i).size();
  if (size != NumElements(shape))
    return InvalidArgument("the members' tensors differ in size: ", size,
                           " elements do not fill the shape ", shape);
  TROUPE_ASSIGN_OR_RETURN(Tensor * joined, context.AllocateOutput(0, shape));
  char* next = joined->raw();
  for (int i = 0; i < count; ++i) {
    const Tensor& part = context.input(i);
    CopyElements(part.dtype(), part.raw(), next, part.size());
    next += part.bytes();
  }
  return absl::OkStatus();
}

absl::Status PackBucket(KernelContext& context) {
  int64_t size = 0;
  for (int i = 0; i < context.num_inputs(); ++i)
    size += context.input(i).size();
  return Join(context, context.num_inputs(), {size});
}

// The outputs are views of the bucket, in the shapes of the other inputs.
absl::Status UnpackBucket(KernelContext& context) {
  const Tensor& bucket = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRank(bucket, 1, "the bucket"));
  int64_t begin = 0;
  for (int i = 0; i < context.num_outputs(); ++i) {
    const Tensor& like = context.input(i + 1);
    if (like.size() > bucket.size() - begin)
      return InvalidArgument("the bucket is too small for its tensors");
    context.SetOutput(i, bucket.Rows(begin, begin + like.size()));
    TROUPE_RETURN_IF_ERROR(context.output(i).Reshape(like.shape()));
    begin += like.size();
  }
  return absl::OkStatus();
}

void SetRowParts(KernelContext& context, const Tensor& whole, int parts) {
  for (int i = 0; i < parts; ++i)
    context.SetOutput(i, whole.Rows(PartStart(whole.dim(0), i, parts),
                                    PartStart(whole.dim(0), i + 1, parts)));
}

absl::Status SplitChunks(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Tensor flat,
                          context.input(0).Reshaped({context.input(0).size()}));
  SetRowParts(context, flat, context.num_outputs());
  return absl::OkStatus();
}

absl::Status JoinChunks(KernelContext& context) {
  const int chunks = context.num_inputs() - 1;
  return Join(context, chunks, context.input(chunks).shape());
}

// A scalar has no rows, so every replica gets it whole.
absl::Status SplitBatch(KernelContext& context) {
  const Tensor& batch = context.input(0);
  const int replicas = context.num_outputs() - 1;
  const int64_t rows = batch.rank() == 0 ? replicas : batch.dim(0);
  if (rows < replicas)
    return InvalidArgument("a batch of ", rows, " rows is too small for ",
                           replicas, " replicas");
  if (batch.rank() > 0) SetRowParts(context, batch, replicas);
  TROUPE_ASSIGN_OR_RETURN(Tensor * shares,
                          context.AllocateOutput(replicas, {replicas}));
  for (int i = 0; i < replicas; ++i) {
    if (batch.rank() == 0) context.SetOutput(i, batch);
    shares->data<double>()[i] =
        static_cast<double>(PartStart(rows, i + 1, replicas) -
                            PartStart(rows, i, replicas)) /
        static_cast<double>(rows);
  }
  return absl::OkStatus();
}

// Averages scalars by their shares, and joins the rows of anything else.
absl::Status MergeOutputs(KernelContext& context) {
  const int replicas = context.num_inputs() - 1;
  const Tensor& first = context.input(0);
  const Tensor& shares = context.input(replicas);
  TROUPE_RETURN_IF_ERROR(ExpectShape(shares, {replicas}, "shares"));
  Shape shape = first.shape();
  for (int i = 1; i < replicas; ++i) {
    const Shape& other = context.input(i).shape();
    if (other.size() != shape.size() ||
        (!shape.empty() &&
         !std::equal(shape.begin() + 1, shape.end(), other.begin() + 1)))
      return InvalidArgument(
          "cannot join the rows of replicas' outputs of shapes ", first.shape(),
          " and ", other);
    if (!shape.empty()) shape[0] += other[0];
  }
  if (!shape.empty()) return Join(context, replicas, shape);
  if (!IsFloating(first.dtype()) && !IsInteger(first.dtype())) {
    context.ForwardInput(0, 0);
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor wide, context.Allocate(DType::kDouble, {}));
  double mean = 0;
  for (int i = 0; i < replicas; ++i) {
    TROUPE_RETURN_IF_ERROR(ConvertElements(context.input(i), wide));
    mean += shares.data<double>()[i] * wide.scalar<double>();
  }
  *wide.data<double>() = IsInteger(first.dtype()) ? std::round(mean) : mean;
  TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, {}));
  return ConvertElements(wide, *output);
}

// `sum` may be the same array as either of the others.
template <typename T>
void AddScaled(T a_weight, const T* a, T b_weight, const T* b, T* sum,
               int64_t count) {
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i)
    sum[i] = a_weight * a[i] + b_weight * b[i];
}

// Adds its inputs from first to last, each times the share of the replica that
// `replicas` names for it. The number -1 stands for a partial sum.
class WeightedSum final : public Kernel {
 public:
  explicit WeightedSum(KernelSetup& setup)
      : replicas_(setup.attrs.Ints("replicas")) {
    if (replicas_.size() + 1 != setup.input_types.size())
      setup.Fail(InvalidArgument("each value needs a replica"));
  }

  absl::Status Compute(KernelContext& context) override {
    const int terms = context.num_inputs() - 1;
    const Tensor& shares = context.input(terms);
    for (int i = 0; i < terms; ++i) {
      TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(i),
                                         context.input(0).shape(),
                                         "another replica's value"));
      if (replicas_[i] >= shares.size())
        return InvalidArgument("replica ", replicas_[i], " has no share");
    }
    // Only the first two terms are read before the sum is written.
    const int reused = terms > 1 && !context.CanOverwrite(0) ? 1 : 0;
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutputOver(reused, 0));
    return Dispatch(FloatTypes(), output->dtype(), [&]<typename T>() {
      const auto weight = [&](int term) {
        return replicas_[term] < 0
                   ? T{1}
                   : static_cast<T>(shares.data<double>()[replicas_[term]]);
      };
      context.device().ParallelFor(
          output->size(), 1, [&](int64_t begin, int64_t end) {
            const auto values = [&](int term) {
              return context.input(term).data<T>() + begin;
            };
            T* sum = output->data<T>() + begin;
            if (terms == 1) {
              std::transform(
                  values(0), values(0) + (end - begin), sum,
                  [scale = weight(0)](T value) { return scale * value; });
            }
            for (int term = 1; term < terms; ++term)
              AddScaled<T>(term == 1 ? weight(0) : 1,
                           term == 1 ? values(0) : sum, weight(term),
                           values(term), sum, end - begin);
          });
      return absl::OkStatus();
    });
  }

 private:
  const std::vector<int64_t> replicas_;
};

}  // namespace

void AddExchangeKernels(KernelRegistry& kernels) {
  kernels.Add("_JoinChunks", JoinChunks);
  kernels.Add("_MergeOutputs", MergeOutputs);
  kernels.Add("_PackBucket", PackBucket);
  kernels.Add("_SplitBatch", SplitBatch);
  kernels.Add("_SplitChunks", SplitChunks);
  kernels.Add("_UnpackBucket", UnpackBucket);
  kernels.Add("_WeightedSum", Widened(KernelOf<WeightedSum>()));
}

}  // namespace troupe
