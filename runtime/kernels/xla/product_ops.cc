// XlaDot and XlaConv. Their precision_config can only allow less precision than
// the CPU has, so it changes nothing.
#include "runtime/graph/codec/axis_lists.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/product/matrix_product.h"
#include "runtime/kernels/xla/general_convolution.h"
#include "runtime/kernels/xla/xla_kernels.h"

namespace troupe {
namespace xla {
namespace {

// The type in which products that give `dtype` are computed, or kInvalid.
// Integers wrap around, so those of any sign and width agree in their low bits.
DType ProductType(DType dtype) {
  if (dtype == DType::kDouble || dtype == DType::kComplex64 ||
      dtype == DType::kComplex128)
    return dtype;
  if (IsFloating(dtype) || IsFloat8(dtype)) return DType::kFloat;
  if (!IsInteger(dtype)) return DType::kInvalid;
  return ElementSize(dtype) == 8 ? DType::kInt64 : DType::kInt32;
}

class ProductBase : public Kernel {
 public:
  ProductBase(KernelSetup& setup, int last_field) {
    for (const DType dtype :
         {setup.input_types[0], setup.input_types[1], setup.output_types[0]}) {
      if (ProductType(dtype) == DType::kInvalid)
        setup.Fail(UnsupportedType(dtype));
    }
    const absl::StatusOr<AxisLists> lists =
        AxisLists::Parse(setup.attrs.String("dimension_numbers"), last_field);
    setup.Fail(lists.status());
    if (lists.ok()) lists_ = *lists;
  }

  absl::Status Compute(KernelContext& context) final {
    const DType dtype = ProductType(context.output_type(0));
    TROUPE_ASSIGN_OR_RETURN(const Tensor a,
                            Converted(context, context.input(0), dtype));
    TROUPE_ASSIGN_OR_RETURN(const Tensor b,
                            Converted(context, context.input(1), dtype));
    TROUPE_ASSIGN_OR_RETURN(const Tensor product,
                            Multiplied(context, lists_, a, b));
    return SetConvertedOutput(context, 0, product);
  }

 private:
  virtual absl::StatusOr<Tensor> Multiplied(const KernelContext& context,
                                            const AxisLists& lists,
                                            const Tensor& a,
                                            const Tensor& b) const = 0;

  AxisLists lists_;
};

class Dot final : public ProductBase {
 public:
  explicit Dot(KernelSetup& setup) : ProductBase(setup, 4) {}

 private:
  absl::StatusOr<Tensor> Multiplied(const KernelContext& context,
                                    const AxisLists& lists, const Tensor& a,
                                    const Tensor& b) const override {
    const Shape& a_summed = lists.List(1);
    const Shape& b_summed = lists.List(2);
    const Shape& a_batch = lists.List(3);
    const Shape& b_batch = lists.List(4);
    TROUPE_ASSIGN_OR_RETURN(const Shape a_free,
                            OtherAxes(Joined({a_batch, a_summed}), a.rank()));
    TROUPE_ASSIGN_OR_RETURN(const Shape b_free,
                            OtherAxes(Joined({b_batch, b_summed}), b.rank()));
    const Shape batch = ItemsAt(a.shape(), a_batch);
    const Shape summed = ItemsAt(a.shape(), a_summed);
    if (batch != ItemsAt(b.shape(), b_batch) ||
        summed != ItemsAt(b.shape(), b_summed)) {
      return InvalidArgument("cannot multiply shapes ", a.shape(), " and ",
                             b.shape(), " along the axes given");
    }
    const Shape rows = ItemsAt(a.shape(), a_free);
    const Shape columns = ItemsAt(b.shape(), b_free);
    TROUPE_ASSIGN_OR_RETURN(
        Tensor left,
        Transposed(context, a, Joined({a_batch, a_free, a_summed})));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor right,
        Transposed(context, b, Joined({b_batch, b_summed, b_free})));
    const int64_t count = NumElements(batch);
    const int64_t depth = NumElements(summed);
    TROUPE_RETURN_IF_ERROR(left.Reshape({count, NumElements(rows), depth}));
    TROUPE_RETURN_IF_ERROR(right.Reshape({count, depth, NumElements(columns)}));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor product,
        context.Allocate(a.dtype(), {count, left.dim(1), right.dim(2)}));
    const MatrixStacks stacks = {left, right};
    TROUPE_RETURN_IF_ERROR(stacks.MultiplyInto(context, product));
    return product.Reshaped(Joined({batch, rows, columns}));
  }
};

class Conv final : public ProductBase {
 public:
  explicit Conv(KernelSetup& setup)
      : ProductBase(setup, 12),
        batch_groups_(setup.attrs.Find("batch_group_count") != nullptr
                          ? setup.attrs.Int("batch_group_count")
                          : 1) {}

 private:
  absl::StatusOr<Tensor> Multiplied(const KernelContext& context,
                                    const AxisLists& lists, const Tensor& a,
                                    const Tensor& b) const override {
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(a, 2, "lhs"));
    GeneralConvolution convolution(a.rank());
    convolution.input_axes =
        Joined({{lists.Axis(7)}, lists.List(11), {lists.Axis(8)}});
    convolution.filter_axes =
        Joined({lists.List(6), {lists.Axis(3), lists.Axis(4)}});
    convolution.output_axes =
        Joined({{lists.Axis(9)}, lists.List(12), {lists.Axis(10)}});
    convolution.batch_groups = batch_groups_;
    TROUPE_ASSIGN_OR_RETURN(convolution.feature_groups,
                            ReadInt(context.input(6), "feature_group_count"));
    Sliding& sliding = convolution.sliding;
    const Shape spatial = *OtherAxes({0, a.rank() - 1}, a.rank());
    TROUPE_RETURN_IF_ERROR(sliding.ReadPadding(context, 3, spatial));
    const auto read = [&](int input, const char* what,
                          Shape& items) -> absl::Status {
      TROUPE_ASSIGN_OR_RETURN(const Shape given,
                              ReadItems(context, input, a.rank() - 2, what));
      items = Joined({{1}, given, {1}});
      return absl::OkStatus();
    };
    TROUPE_RETURN_IF_ERROR(read(2, "window_strides", sliding.strides));
    TROUPE_RETURN_IF_ERROR(read(4, "lhs_dilation", sliding.input_dilations));
    TROUPE_RETURN_IF_ERROR(read(5, "rhs_dilation", sliding.dilations));
    return convolution.Of(context, a, b);
  }

  const int64_t batch_groups_;
};

}  // namespace
}  // namespace xla

void AddXlaProductKernels(KernelRegistry& kernels) {
  for (const char* op : {"XlaConv", "XlaConvV2"})
    kernels.Add(op, KernelOf<xla::Conv>());
  for (const char* op : {"XlaDot", "XlaDotV2"})
    kernels.Add(op, KernelOf<xla::Dot>());
}

}  // namespace troupe
