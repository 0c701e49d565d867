// The ops that move a tensor between a whole batch and one replica's share.
#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "runtime/core/share.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/complex.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/training/training_kernels.h"

namespace troupe {
namespace {

// `size` times `numerator` over `denominator`, which must come out whole.
absl::StatusOr<int64_t> ScaledSize(int64_t size, int64_t numerator,
                                   int64_t denominator) {
  int64_t product = 0;
  if (__builtin_mul_overflow(size, numerator, &product) ||
      product % denominator != 0)
    return InvalidArgument("an axis of size ", size,
                           " does not hold a batch of ", denominator, " rows");
  return product / denominator;
}

// Feeds of different lengths are divided in the same proportions.
class ShareOfFeeds final : public Kernel {
 public:
  explicit ShareOfFeeds(KernelSetup& setup)
      : replica_(setup.attrs.Int("replica")),
        replicas_(setup.attrs.Int("replicas")) {
    if (replica_ >= replicas_)
      setup.Fail(InvalidArgument("there is no replica ", replica_));
  }

  absl::Status Compute(KernelContext& context) override {
    Shape lengths;
    int64_t rows = 0;
    for (int i = 0; i < context.num_inputs(); ++i) {
      TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(context.input(i), 1, "a batch"));
      rows = std::gcd(rows, lengths.emplace_back(context.input(i).dim(0)));
    }
    if (rows >= replicas_) {
      context.SetOutput(0, Share::Of(rows, replica_, replicas_).ToTensor());
      return absl::OkStatus();
    }
    if (std::ranges::count(lengths, rows) == std::ssize(lengths))
      return InvalidArgument("a batch of ", rows, " rows is too small for ",
                             replicas_, " replicas or microbatches; use fewer");
    return InvalidArgument(
        "feeds of ", lengths, " rows cannot be divided alike among ", replicas_,
        " replicas; give those that are no batch a fixed first dimension");
  }

 private:
  const int64_t replica_;
  const int64_t replicas_;
};

// A tensor as a matrix, each of whose rows has one copy of the batch.
class BatchAxis {
 public:
  explicit BatchAxis(const Attributes& attrs)
      : axis_(attrs.Int("axis")), groups_(attrs.Int("groups")) {}

  int64_t index() const { return axis_; }
  int64_t groups() const { return groups_; }

  absl::StatusOr<Shape> MatrixOf(const Tensor& tensor) const {
    const Shape& shape = tensor.shape();
    if (axis_ >= tensor.rank() || shape[axis_] % groups_ != 0)
      return InvalidArgument("a tensor of shape ", shape,
                             " has no batch along axis ", axis_);
    if (tensor.size() == 0) return Shape{0, 0};
    const int64_t rows =
        DimProduct(shape, 0, static_cast<int>(axis_)) * groups_;
    return Shape{rows, tensor.size() / rows};
  }

 private:
  const int64_t axis_;
  const int64_t groups_;
};

class TakeRows final : public Kernel {
 public:
  explicit TakeRows(KernelSetup& setup) : axis_(setup.attrs) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& whole = context.input(0);
    // A divided batch has two rows or more, so this axis is broadcast.
    if (axis_.index() < whole.rank() && whole.shape()[axis_.index()] == 1) {
      context.ForwardInput(0, 0);
      return absl::OkStatus();
    }
    TROUPE_ASSIGN_OR_RETURN(const Share share,
                            Share::FromTensor(context.input(1)));
    TROUPE_ASSIGN_OR_RETURN(const Shape matrix, axis_.MatrixOf(whole));
    Shape shape = whole.shape();
    const int64_t size = shape[axis_.index()] / axis_.groups();
    TROUPE_ASSIGN_OR_RETURN(const int64_t first,
                            ScaledSize(size, share.first, share.rows));
    TROUPE_ASSIGN_OR_RETURN(const int64_t end,
                            ScaledSize(size, share.end, share.rows));
    shape[axis_.index()] = (end - first) * axis_.groups();
    const int64_t step = size == 0 ? 0 : matrix[1] / size;
    return SetOutputToBox(context, 0, shape, {matrix[0], (end - first) * step},
                          whole, {{matrix[1], 1}, first * step});
  }

 private:
  const BatchAxis axis_;
};

class JoinRows final : public Kernel {
 public:
  explicit JoinRows(KernelSetup& setup) : axis_(setup.attrs) {}

  absl::Status Compute(KernelContext& context) override {
    std::vector<Shape> matrices;
    Shape shape = context.input(0).shape();
    int64_t columns = 0;
    for (int i = 0; i < context.num_inputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(matrices.emplace_back(),
                              axis_.MatrixOf(context.input(i)));
      Shape joined = context.input(i).shape();
      const int64_t size =
          std::exchange(joined[axis_.index()], shape[axis_.index()]);
      if (joined != shape ||
          (i > 0 && __builtin_add_overflow(shape[axis_.index()], size,
                                           &shape[axis_.index()])))
        return InvalidArgument("cannot join replicas' rows of shapes ",
                               context.input(0).shape(), " and ",
                               context.input(i).shape());
      columns += matrices[i][1];
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * whole, context.AllocateOutput(0, shape));
    int64_t first = 0;
    for (int i = 0; i < context.num_inputs(); ++i) {
      TROUPE_RETURN_IF_ERROR(
          CopyStrided(context.device(), matrices[i], context.input(i),
                      DenseLayout(matrices[i]), *whole, {{columns, 1}, first}));
      first += matrices[i][1];
    }
    return absl::OkStatus();
  }

 private:
  const BatchAxis axis_;
};

// Scales one size of a shape, or a number of elements. A negative one means
// "unknown" or "the rest", and stays.
class ScaleSizes final : public Kernel {
 public:
  explicit ScaleSizes(KernelSetup& setup)
      : axis_(setup.attrs.Int("axis")),
        to_whole_(setup.attrs.Bool("to_whole")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& given = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(Shape sizes, ReadInts(given, "the shape"));
    TROUPE_ASSIGN_OR_RETURN(const Share share,
                            Share::FromTensor(context.input(1)));
    const int64_t index = given.rank() == 0 ? 0 : axis_;
    if (index >= std::ssize(sizes))
      return InvalidArgument("the shape ", sizes, " has no axis ", axis_);
    if (const int64_t own = share.end - share.first; sizes[index] >= 0) {
      TROUPE_ASSIGN_OR_RETURN(
          sizes[index], to_whole_ ? ScaledSize(sizes[index], share.rows, own)
                                  : ScaledSize(sizes[index], own, share.rows));
    }
    return SetIntOutput(context, 0, given.shape(), sizes);
  }

 private:
  const int64_t axis_;
  const bool to_whole_;
};

// Multiplies, or divides, by the share's fraction of the batch.
class Weigh final : public Kernel {
 public:
  explicit Weigh(KernelSetup& setup) : inverse_(setup.attrs.Bool("inverse")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Share share,
                            Share::FromTensor(context.input(1)));
    const double fraction = static_cast<double>(share.end - share.first) /
                            static_cast<double>(share.rows);
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutputOver(0, 0));
    const Tensor parts = PartsOf(context.input(0));
    return Dispatch(FloatTypes(), parts.dtype(), [&]<typename T>() {
      const auto factor = static_cast<T>(inverse_ ? 1 / fraction : fraction);
      std::ranges::transform(parts.flat<T>(), output->data<T>(),
                             [factor](T value) { return factor * value; });
      return absl::OkStatus();
    });
  }

 private:
  const bool inverse_;
};

class CheckRows final : public Kernel {
 public:
  explicit CheckRows(KernelSetup& setup)
      : axis_(setup.attrs.Int("axis")), node_(setup.attrs.String("node")) {}

  absl::Status Compute(KernelContext& context) override {
    const auto before = context.input(0).flat<int32_t>();
    const auto after = context.input(1).flat<int32_t>();
    if (axis_ < std::min(before.size(), after.size()) &&
        before[axis_] == after[axis_])
      return absl::OkStatus();
    return Unimplemented(node_,
                         " changes the number of rows by a size that was taken "
                         "for the batch's; give all feeds equally many rows, "
                         "or use one replica");
  }

 private:
  const size_t axis_;
  const std::string node_;
};

absl::Status FirstTerm(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Share share,
                          Share::FromTensor(context.input(1)));
  if (share.first == 0) {
    context.ForwardInput(0, 0);
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(Tensor * zeros,
                          context.AllocateOutput(0, context.input(0).shape()));
  SetZero(*zeros);
  return absl::OkStatus();
}

}  // namespace

void AddShareKernels(KernelRegistry& kernels) {
  kernels.Add("_CheckRows", KernelOf<CheckRows>());
  kernels.Add("_FirstTerm", FirstTerm);
  kernels.Add("_JoinRows", KernelOf<JoinRows>());
  kernels.Add("_ScaleSizes", KernelOf<ScaleSizes>());
  kernels.Add("_Share", KernelOf<ShareOfFeeds>());
  kernels.Add("_TakeRows", KernelOf<TakeRows>());
  kernels.Add("_Weigh", Widened(KernelOf<Weigh>()));
}

}  // namespace troupe
