// Pooling by a ratio that is not whole, so that the cells differ in size at
// random. Graham describes it in "Fractional max-pooling".
#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/functional/function_ref.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/random/random_source.h"
#include "runtime/kernels/sampling/sampling_kernels.h"

namespace troupe {
namespace {

// The cells of a batch of images. Along each axis a cell reaches from one
// border to the next, which it takes in only if cells overlap.
struct Cells {
  Shape PooledShape() const {
    return {shape[0], rows.size() - 1, columns.size() - 1, shape[3]};
  }

  absl::Status Check(const Tensor& gradient) const {
    if (shape.size() != 4)
      return InvalidArgument("the images must have four axes, not the shape ",
                             shape);
    for (const int axis : {1, 2}) {
      const Tensor& tensor = axis == 1 ? rows : columns;
      TROUPE_RETURN_IF_ERROR(ExpectRank(tensor, 1, "a pooling sequence"));
      const absl::Span<const int64_t> borders = tensor.flat<int64_t>();
      if (borders.size() < 2 || borders[0] < 0 ||
          borders[borders.size() - 2] >= shape[axis] ||
          std::ranges::adjacent_find(borders, std::greater_equal<>()) !=
              borders.end())
        return InvalidArgument("a pooling sequence must rise from 0 to ",
                               shape[axis]);
    }
    return ExpectShape(gradient, PooledShape(), "out_backprop");
  }

  // Calls `visit(cell, source, pixels, is_first)` for each pixel of each cell.
  // The first two are offsets of first channels, and `pixels` is the cell's
  // size.
  void ForEachPixel(
      const CpuDevice& device,
      absl::FunctionRef<void(int64_t, int64_t, int64_t, bool)> visit) const {
    const Shape pooled = PooledShape();
    if (NumElements(pooled) == 0) return;
    const auto span = [&](const Tensor& borders, int64_t cell, int axis) {
      const int64_t* border = borders.data<int64_t>() + cell;
      const int64_t extra = overlap ? 1 : 0;
      return std::pair(border[0],
                       std::min(border[1], shape[axis] - extra) + extra);
    };
    device.ParallelFor(
        shape[0], 4 * DimProduct(shape, 1, 4), [&](int64_t begin, int64_t end) {
          const int64_t each = pooled[1] * pooled[2];
          for (int64_t cell = begin * each; cell < end * each; ++cell) {
            const auto [top, bottom] = span(rows, cell % each / pooled[2], 1);
            const auto [left, right] = span(columns, cell % pooled[2], 2);
            for (int64_t y = top; y < bottom; ++y) {
              for (int64_t x = left; x < right; ++x)
                visit(cell * shape[3],
                      ((cell / each * shape[1] + y) * shape[2] + x) * shape[3],
                      (bottom - top) * (right - left), y == top && x == left);
            }
          }
        });
  }

  Shape shape;
  const Tensor& rows;
  const Tensor& columns;
  bool overlap;
};

// The kernels work in double or in int64.
using WideTypes = TypeList<double, int64_t>;

absl::StatusOr<Tensor> Widest(const KernelContext& context, int input) {
  const Tensor& tensor = context.input(input);
  return Converted(context, tensor,
                   IsFloating(tensor.dtype()) ? DType::kDouble : DType::kInt64);
}

// For each pooled element, the first input element that has its maximum.
absl::StatusOr<Tensor> FindCellMaxima(const KernelContext& context,
                                      const Cells& cells, const Tensor& input) {
  TROUPE_ASSIGN_OR_RETURN(Tensor places,
                          context.Allocate(DType::kInt64, cells.PooledShape()));
  int64_t* best = places.data<int64_t>();
  return Dispatch(WideTypes(), input.dtype(), [&]<typename T>() {
    const T* values = input.data<T>();
    cells.ForEachPixel(context.device(), [&](int64_t pooled, int64_t source,
                                             int64_t, bool is_first) {
      for (int64_t c = 0; c < cells.shape[3]; ++c) {
        if (is_first || values[source + c] > values[best[pooled + c]])
          best[pooled + c] = source + c;
      }
    });
    return absl::StatusOr<Tensor>(places);
  });
}

class FractionalPool final : public Kernel {
 public:
  FractionalPool(KernelSetup& setup, bool takes_maximum)
      : source_(setup, RandomSource::Kind::kStateful, 1),
        takes_maximum_(takes_maximum),
        ratios_(setup.attrs.Floats("pooling_ratio")),
        is_pseudo_random_(setup.attrs.Bool("pseudo_random")),
        overlap_(setup.attrs.Bool("overlapping")),
        repeats_(setup.attrs.Bool("deterministic")),
        seeded_(Philox::FromParts(setup.attrs.Int("seed"), 0,
                                  setup.attrs.Int("seed2"))) {
    if (ratios_.size() != 4 ||
        !std::ranges::all_of(ratios_, [](float ratio) { return ratio >= 1; })) {
      setup.Fail(
          InvalidArgument("pooling_ratio must be four numbers from 1 on"));
    } else if (ratios_[0] != 1 || ratios_[3] != 1) {
      setup.Fail(Unimplemented(
          "pooling_ratio must be 1 for the batch and the channels"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 4, "value"));
    TROUPE_ASSIGN_OR_RETURN(const Tensor input, Widest(context, 0));
    Philox place = seeded_;
    if (!repeats_ || (place.key == 0 && place.counter == 0)) {
      TROUPE_ASSIGN_OR_RETURN(
          place, source_.Reserve(
                     context,
                     repeats_ ? 0 : uint64_t{2} + input.dim(1) + input.dim(2)));
    }
    for (const int axis : {1, 2})
      TROUPE_RETURN_IF_ERROR(DrawBorders(context, axis, place));
    const Cells cells = {input.shape(), context.output(1), context.output(2),
                         overlap_};
    TROUPE_ASSIGN_OR_RETURN(
        Tensor pooled, context.Allocate(input.dtype(), cells.PooledShape()));
    if (takes_maximum_) {
      TROUPE_ASSIGN_OR_RETURN(const Tensor places,
                              FindCellMaxima(context, cells, input));
      for (int64_t i = 0; i < pooled.size(); ++i)
        CopyElements(input.dtype(), input.raw() + 8 * places.data<int64_t>()[i],
                     pooled.raw() + 8 * i, 1);
    } else {
      TROUPE_RETURN_IF_ERROR(Average(context, cells, input, pooled));
    }
    return SetConvertedOutput(context, 0, pooled);
  }

 private:
  // Sets the output with the number of `axis`, and moves `place` on.
  absl::Status DrawBorders(KernelContext& context, int axis,
                           Philox& place) const {
    const int64_t size = context.input(0).dim(axis);
    const float quotient = static_cast<float>(size) / ratios_[axis];
    const int64_t count =
        std::min(size, static_cast<int64_t>(std::min(quotient, 0x1p62F)));
    if (count < 1)
      return InvalidArgument("axis ", axis, " has size ", size,
                             ", which is less than its pooling_ratio");
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(axis, {count + 1}));
    int64_t* borders = output->data<int64_t>();
    WordReader reader(place);
    place = place.Skipped(is_pseudo_random_ ? 1 : (count + 3) / 4);
    const int64_t least = size / count;
    borders[0] = 0;
    if (is_pseudo_random_) {
      // Even steps, shifted as far as keeps the first and last cells in size.
      const double step =
          static_cast<double>(size) / static_cast<double>(count);
      const double shift =
          reader.UnitDouble() *
          std::min(static_cast<double>(least + 2) / step - 1,
                   static_cast<double>(size + 1 - least) / step -
                       static_cast<double>(count - 1));
      for (int64_t i = 1; i < count; ++i)
        borders[i] = std::clamp(static_cast<int64_t>(std::ceil(
                                    step * (static_cast<double>(i) + shift))) -
                                    1,
                                borders[i - 1] + 1, size - count + i);
      borders[count] = size;
      return absl::OkStatus();
    }
    int64_t* sizes = borders + 1;
    for (int64_t i = 0; i < count; ++i)
      sizes[i] = least + (i < size % count ? 1 : 0);
    for (int64_t i = 0; i + 1 < count; ++i)
      std::swap(sizes[i], sizes[i + reader.Word() % (count - i)]);
    std::partial_sum(sizes, sizes + count, sizes);
    return absl::OkStatus();
  }

  static absl::Status Average(const KernelContext& context, const Cells& cells,
                              const Tensor& input, Tensor& pooled) {
    SetZero(pooled);
    return Dispatch(WideTypes(), input.dtype(), [&]<typename T>() {
      // Integers wrap around.
      using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
      cells.ForEachPixel(
          context.device(), [&](int64_t cell, int64_t source, int64_t, bool) {
            for (int64_t c = 0; c < cells.shape[3]; ++c)
              pooled.data<Sum>()[cell + c] += input.data<Sum>()[source + c];
          });
      cells.ForEachPixel(context.device(), [&](int64_t cell, int64_t,
                                               int64_t pixels, bool is_first) {
        for (int64_t c = 0; is_first && c < cells.shape[3]; ++c)
          pooled.data<T>()[cell + c] /= static_cast<T>(pixels);
      });
      return absl::OkStatus();
    });
  }

  const RandomSource source_;
  const bool takes_maximum_;
  const std::vector<float> ratios_;
  const bool is_pseudo_random_;
  const bool overlap_;
  const bool repeats_;  // Each call has the same cells.
  const Philox seeded_;
};

// The last three inputs are the gradient and the borders.
class FractionalPoolGradient final : public Kernel {
 public:
  FractionalPoolGradient(KernelSetup& setup, bool takes_maximum)
      : takes_maximum_(takes_maximum),
        overlap_(setup.attrs.Bool("overlapping")) {}

  absl::Status Compute(KernelContext& context) override {
    const int last = context.num_inputs() - 1;
    Cells cells = {context.input(0).shape(), context.input(last - 1),
                   context.input(last), overlap_};
    if (!takes_maximum_) {
      TROUPE_ASSIGN_OR_RETURN(
          cells.shape,
          ReadIntVector(context.input(0), "orig_input_tensor_shape"));
    }
    TROUPE_RETURN_IF_ERROR(cells.Check(context.input(last - 2)));
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor gradient,
        Converted(context, context.input(last - 2), DType::kDouble));
    TROUPE_ASSIGN_OR_RETURN(Tensor result,
                            context.Allocate(DType::kDouble, cells.shape));
    SetZero(result);
    const double* given = gradient.data<double>();
    double* sums = result.data<double>();
    if (takes_maximum_) {
      TROUPE_ASSIGN_OR_RETURN(const Tensor input, Widest(context, 0));
      TROUPE_ASSIGN_OR_RETURN(const Tensor places,
                              FindCellMaxima(context, cells, input));
      for (int64_t i = 0; i < places.size(); ++i)
        sums[places.data<int64_t>()[i]] += given[i];
    } else {
      cells.ForEachPixel(context.device(), [&](int64_t cell, int64_t source,
                                               int64_t pixels, bool) {
        for (int64_t c = 0; c < cells.shape[3]; ++c)
          sums[source + c] += given[cell + c] / static_cast<double>(pixels);
      });
    }
    return SetConvertedOutput(context, 0, result);
  }

 private:
  const bool takes_maximum_;
  const bool overlap_;
};

}  // namespace

void AddFractionalPoolKernels(KernelRegistry& kernels) {
  for (const bool takes_maximum : {false, true}) {
    const std::string op =
        takes_maximum ? "FractionalMaxPool" : "FractionalAvgPool";
    kernels.Add(op, KernelOf<FractionalPool>(takes_maximum));
    kernels.Add(op + "Grad", KernelOf<FractionalPoolGradient>(takes_maximum));
  }
}

}  // namespace troupe
