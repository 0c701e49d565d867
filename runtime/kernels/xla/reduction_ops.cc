// The Xla ops that combine elements by a function that the graph gives.
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/xla/arrays.h"
#include "runtime/kernels/xla/scalar_function.h"
#include "runtime/kernels/xla/xla_kernels.h"

namespace troupe {
namespace xla {
namespace {

// Several tensors of one shape, each with its initial value, are reduced
// together. The function takes all the results so far, and then all the next
// elements.
class Reduce final : public Kernel {
 public:
  explicit Reduce(KernelSetup& setup)
      : reducer_(setup, "reducer", setup.input_types, setup.output_types) {
    for (const int64_t axis : setup.attrs.Ints("dimensions_to_reduce"))
      axes_.push_back(axis);
  }

  absl::Status Compute(KernelContext& context) override {
    // Longer reductions first combine neighbours, which takes fewer steps and
    // loses less precision. XLA too leaves the grouping open.
    constexpr int64_t kMostInOrder = 32;
    const int count = context.num_outputs();
    const Shape shape = context.input(0).shape();
    TROUPE_ASSIGN_OR_RETURN(const Shape kept,
                            OtherAxes(axes_, std::ssize(shape)));
    int64_t rows = NumElements(ItemsAt(shape, axes_));
    const int64_t width = NumElements(ItemsAt(shape, kept));
    std::vector<Tensor> terms(count);
    std::vector<Tensor> totals(count);
    for (int i = 0; i < count; ++i) {
      TROUPE_RETURN_IF_ERROR(
          ExpectShape(context.input(i), shape, "each input"));
      TROUPE_ASSIGN_OR_RETURN(terms[i], Transposed(context, context.input(i),
                                                   Joined({axes_, kept})));
      TROUPE_ASSIGN_OR_RETURN(
          totals[i], Filled(context, context.input(count + i), {1, width}));
    }
    for (int64_t row = 0; row < rows && width > 0;) {
      if (row == 0 && rows > kMostInOrder) {
        // An odd row out is the first, and joins the totals.
        const int64_t odd = rows % 2;
        if (odd > 0) TROUPE_RETURN_IF_ERROR(AddRow(context, terms, 0, totals));
        rows /= 2;
        std::vector<Tensor> pairs;
        for (const int64_t first : {odd, odd + 1}) {
          TROUPE_RETURN_IF_ERROR(AppendBoxes(context, terms, {rows, width},
                                             {{2 * width, 1}, first * width},
                                             pairs));
        }
        TROUPE_ASSIGN_OR_RETURN(terms, reducer_.Apply(context, pairs));
      } else {
        TROUPE_RETURN_IF_ERROR(AddRow(context, terms, row++, totals));
      }
    }
    for (int i = 0; i < count; ++i) {
      TROUPE_ASSIGN_OR_RETURN(context.output(i),
                              totals[i].Reshaped(ItemsAt(shape, kept)));
    }
    return absl::OkStatus();
  }

 private:
  static absl::Status AppendBoxes(const KernelContext& context,
                                  const std::vector<Tensor>& tensors,
                                  const Shape& extents, const Layout& layout,
                                  std::vector<Tensor>& boxes) {
    for (const Tensor& tensor : tensors) {
      TROUPE_ASSIGN_OR_RETURN(boxes.emplace_back(),
                              BoxOf(context, tensor, extents, layout));
    }
    return absl::OkStatus();
  }

  absl::Status AddRow(const KernelContext& context,
                      const std::vector<Tensor>& terms, int64_t row,
                      std::vector<Tensor>& totals) {
    const int64_t width = totals[0].size();
    TROUPE_RETURN_IF_ERROR(
        AppendBoxes(context, terms, {1, width}, {{0, 1}, row * width}, totals));
    TROUPE_ASSIGN_OR_RETURN(totals, reducer_.Apply(context, totals));
    return absl::OkStatus();
  }

  Shape axes_;
  ScalarFunction reducer_;
};

// The window's sizes and strides are two inputs from `first` on.
absl::StatusOr<Sliding> ReadWindow(const KernelContext& context, int first,
                                   int padding) {
  const int rank = context.input(0).rank();
  Sliding sliding(rank);
  TROUPE_ASSIGN_OR_RETURN(sliding.sizes,
                          ReadItems(context, first, rank, "window_dimensions"));
  TROUPE_ASSIGN_OR_RETURN(
      sliding.strides, ReadItems(context, first + 1, rank, "window_strides"));
  TROUPE_RETURN_IF_ERROR(
      sliding.ReadPadding(context, padding, *OtherAxes({}, rank)));
  return sliding;
}

// Calls `visit` for each of a window's taps in turn, with what lies under it at
// every place, as a vector.
absl::Status ForEachTap(const KernelContext& context, const Slid& slid,
                        const Shape& sizes,
                        absl::FunctionRef<absl::Status(const Tensor&)> visit) {
  const int64_t places = NumElements(slid.places);
  const Shape steps = places > 0 ? DenseLayout(sizes).strides : Shape();
  for (int64_t tap = 0; places > 0 && tap < NumElements(sizes); ++tap) {
    Layout layout = {slid.place_strides};
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      layout.offset += tap / steps[axis] % sizes[axis] * slid.tap_strides[axis];
    TROUPE_ASSIGN_OR_RETURN(const Tensor under,
                            BoxOf(context, slid.padded, slid.places, layout));
    TROUPE_RETURN_IF_ERROR(visit(under.Reinterpreted(under.dtype(), {places})));
  }
  return absl::OkStatus();
}

class ReduceWindow final : public Kernel {
 public:
  explicit ReduceWindow(KernelSetup& setup)
      : reducer_(setup, "computation",
                 {setup.input_types[0], setup.input_types[0]},
                 {setup.input_types[0]}) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(Sliding sliding, ReadWindow(context, 2, 6));
    TROUPE_ASSIGN_OR_RETURN(sliding.input_dilations,
                            ReadItems(context, 4, x.rank(), "base_dilations"));
    TROUPE_ASSIGN_OR_RETURN(
        sliding.dilations, ReadItems(context, 5, x.rank(), "window_dilations"));
    TROUPE_ASSIGN_OR_RETURN(const Slid slid,
                            Slide(context, x, context.input(1), sliding));
    TROUPE_ASSIGN_OR_RETURN(Tensor totals, Filled(context, context.input(1),
                                                  {NumElements(slid.places)}));
    TROUPE_RETURN_IF_ERROR(ForEachTap(
        context, slid, sliding.sizes, [&](const Tensor& under) -> absl::Status {
          TROUPE_ASSIGN_OR_RETURN(totals,
                                  reducer_.Apply(context, totals, under));
          return absl::OkStatus();
        }));
    TROUPE_ASSIGN_OR_RETURN(context.output(0), totals.Reshaped(slid.places));
    return absl::OkStatus();
  }

 private:
  ScalarFunction reducer_;
};

// Each window selects one of its elements, to whose place its value in `source`
// is scattered. So this is the gradient of pooling by maximum.
class SelectAndScatter final : public Kernel {
 public:
  explicit SelectAndScatter(KernelSetup& setup)
      : keeps_first_(setup, "select",
                     {setup.input_types[0], setup.input_types[0]},
                     {DType::kBool}),
        combine_(setup, "scatter", {setup.input_types[0], setup.input_types[0]},
                 {setup.input_types[0]}) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& x = context.input(0);
    const Tensor& source = context.input(4);
    const Tensor nowhere = Tensor::Scalar(int64_t{-1});
    TROUPE_ASSIGN_OR_RETURN(const Sliding sliding, ReadWindow(context, 1, 3));
    TROUPE_ASSIGN_OR_RETURN(const Tensor places, Counting(context, x.shape()));
    TROUPE_ASSIGN_OR_RETURN(const Slid slid,
                            Slide(context, places, nowhere, sliding));
    TROUPE_RETURN_IF_ERROR(ExpectShape(source, slid.places, "source"));
    TROUPE_ASSIGN_OR_RETURN(context.output(0),
                            Filled(context, context.input(5), x.shape()));
    TROUPE_ASSIGN_OR_RETURN(Tensor selected,
                            Filled(context, nowhere, {source.size()}));
    TROUPE_RETURN_IF_ERROR(
        ForEachTap(context, slid, sliding.sizes, [&](const Tensor& under) {
          return Challenge(context, under, selected);
        }));
    TROUPE_ASSIGN_OR_RETURN(Tensor windows, Counting(context, {source.size()}));
    auto* const targets = selected.data<int64_t>();
    size_t count = 0;
    for (int64_t i = 0; i < source.size(); ++i) {
      if (targets[i] < 0) continue;
      windows.data<int64_t>()[count] = i;
      targets[count++] = targets[i];
    }
    return combine_.Scatter(context, source, {windows.data<int64_t>(), count},
                            {targets, count}, context.output(0));
  }

 private:
  // Both hold a place in the operand for each window, or -1 for none.
  absl::Status Challenge(const KernelContext& context, const Tensor& candidates,
                         Tensor& selected) {
    TROUPE_ASSIGN_OR_RETURN(
        Tensor pairs, context.Allocate(DType::kInt64, {2, selected.size()}));
    auto* const best = selected.data<int64_t>();
    const auto* const next = candidates.data<int64_t>();
    auto* const holders = pairs.data<int64_t>();
    int64_t* const rivals = holders + selected.size();
    size_t count = 0;
    for (int64_t i = 0; i < selected.size(); ++i) {
      if (best[i] < 0 || next[i] < 0) continue;
      holders[count] = best[i];
      rivals[count++] = next[i];
    }
    const Tensor& x = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Tensor a,
                            Taken(context, x, {holders, count}));
    TROUPE_ASSIGN_OR_RETURN(const Tensor b, Taken(context, x, {rivals, count}));
    TROUPE_ASSIGN_OR_RETURN(const Tensor keeps,
                            keeps_first_.Apply(context, a, b));
    const bool* keep = keeps.data<bool>();
    for (int64_t i = 0; i < selected.size(); ++i) {
      if (next[i] >= 0 && (best[i] < 0 || !*keep++)) best[i] = next[i];
    }
    return absl::OkStatus();
  }

  ScalarFunction keeps_first_;
  ScalarFunction combine_;
};

}  // namespace
}  // namespace xla

void AddXlaReductionKernels(KernelRegistry& kernels) {
  for (const char* op :
       {"XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2"})
    kernels.Add(op, KernelOf<xla::Reduce>());
  kernels.Add("XlaReduceWindow", KernelOf<xla::ReduceWindow>());
  kernels.Add("XlaSelectAndScatter", KernelOf<xla::SelectAndScatter>());
}

}  // namespace troupe
