// Ragged tensors as variants, whole or a row in each. That is how they get into
// the lists of a tf.map_fn.
#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/core/variant.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/composite/composite_kernels.h"
#include "runtime/kernels/composite/sparse_tensor.h"
#include "runtime/kernels/state/handle.h"
#include "runtime/kernels/state/items.h"

namespace troupe {
namespace {

void RequireRaggedTypes(KernelSetup& setup) {
  RequireElements(setup, setup.attrs.Type("Tvalues"));
  const DType splits = setup.attrs.Type("Tsplits");
  if (splits != DType::kInt32 && splits != DType::kInt64)
    setup.Fail(UnsupportedType(splits));
}

// A variant's splits keep the type that they were given in.
VariantPtr RaggedVariant(std::vector<Tensor> splits, Tensor values) {
  return std::make_shared<Variant>(Variant{.kind = Variant::Kind::kRagged,
                                           .items = {std::move(values)},
                                           .layout = std::move(splits)});
}

absl::StatusOr<const Tensor*> RaggedValues(const Variant* ragged, DType dtype) {
  if (ragged == nullptr || ragged->kind != Variant::Kind::kRagged ||
      ragged->items.size() != 1 || !ragged->items[0].has_value())
    return InvalidArgument("the variant is not a ragged tensor");
  TROUPE_RETURN_IF_ERROR(CheckItemType(ragged->items[0].dtype(), dtype));
  return ragged->items.data();
}

// The splits as int64, each checked against the level below it.
absl::StatusOr<std::vector<Tensor>> CheckedSplits(const KernelContext& context,
                                                  std::vector<Tensor> nested,
                                                  const Tensor& values) {
  TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(values, 1, "values"));
  int64_t items = values.dim(0);
  for (auto splits = nested.rbegin(); splits != nested.rend(); ++splits) {
    TROUPE_ASSIGN_OR_RETURN(*splits, ReadRowSplits(context, *splits, items));
    if (splits->flat<int64_t>().back() != items)
      return InvalidArgument("row splits must end at ", items);
    items = splits->size() - 1;
  }
  return nested;
}

class RaggedToVariantKernel final : public Kernel {
 public:
  explicit RaggedToVariantKernel(KernelSetup& setup)
      : is_batch_(setup.attrs.Bool("batched_input")),
        splits_type_(setup.attrs.Type("Tsplits")) {
    RequireRaggedTypes(setup);
  }

  absl::Status Compute(KernelContext& context) override {
    std::vector<Tensor> nested(context.num_inputs());
    for (int i = 0; i < context.num_inputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(nested[i], TakeToKeep(context, i));
    }
    const Tensor values = std::move(nested.back());
    nested.pop_back();
    if (!is_batch_)
      return context.SetScalarOutput(0,
                                     RaggedVariant(std::move(nested), values));

    TROUPE_ASSIGN_OR_RETURN(nested,
                            CheckedSplits(context, std::move(nested), values));
    const int64_t rows = nested.empty() ? values.dim(0) : nested[0].size() - 1;
    TROUPE_RETURN_IF_ERROR(CheckItemCount(rows));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, {rows}));
    for (int64_t row = 0; row < rows; ++row) {
      TROUPE_ASSIGN_OR_RETURN(output->data<VariantPtr>()[row],
                              Row(context, nested, values, row));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<VariantPtr> Row(const KernelContext& context,
                                 const std::vector<Tensor>& nested,
                                 const Tensor& values, int64_t row) const {
    int64_t begin = row;
    int64_t end = row + 1;
    std::vector<Tensor> own;
    for (const Tensor& level : nested) {
      const int64_t* splits = level.data<int64_t>();
      if (&level != nested.data()) {
        TROUPE_ASSIGN_OR_RETURN(Tensor shifted,
                                IndexVector(context, end - begin + 1));
        for (int64_t i = begin; i <= end; ++i)
          shifted.data<int64_t>()[i - begin] = splits[i] - splits[begin];
        TROUPE_ASSIGN_OR_RETURN(own.emplace_back(),
                                Converted(context, shifted, splits_type_));
      }
      begin = splits[begin];
      end = splits[end];
    }
    Tensor part = values.Rows(begin, end);
    if (nested.empty()) {
      part = part.Reinterpreted(part.dtype(),
                                IndexSpan(values.shape()).subspan(1));
    }
    return RaggedVariant(std::move(own), std::move(part));
  }

  const bool is_batch_;
  const DType splits_type_;
};

// Stacks the ragged tensors in a tensor of variants. Each of its axes becomes a
// ragged one, unless the result is to have none.
class RaggedFromVariantKernel final : public Kernel {
 public:
  explicit RaggedFromVariantKernel(KernelSetup& setup)
      : input_levels_(setup.attrs.Int("input_ragged_rank")),
        splits_type_(setup.attrs.Type("Tsplits")) {
    RequireRaggedTypes(setup);
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& encoded = context.input(0);
    const int levels = context.num_outputs() - 1;
    const int inner = levels == 0 ? 0 : levels - encoded.rank();
    if (inner < 0 || (input_levels_ >= 0 && input_levels_ != inner)) {
      return InvalidArgument("variants of shape ", encoded.shape(),
                             " with input_ragged_rank ", input_levels_,
                             " cannot give an output_ragged_rank of ", levels);
    }
    std::vector<Tensor> values;
    for (const VariantPtr& ragged : encoded.flat<VariantPtr>()) {
      TROUPE_ASSIGN_OR_RETURN(
          const Tensor* own,
          RaggedValues(ragged.get(), context.output_type(levels)));
      if (std::ssize(ragged->layout) != inner) {
        return InvalidArgument("a variant has ", ragged->layout.size(),
                               " ragged axes, not ", inner);
      }
      for (const Tensor& splits : ragged->layout) {
        TROUPE_RETURN_IF_ERROR(CheckItemType(splits.dtype(), splits_type_));
        TROUPE_RETURN_IF_ERROR(ExpectRank(splits, 1, "row splits"));
      }
      values.push_back(*own);
    }
    if (encoded.rank() == 0) {
      for (int level = 0; level < levels; ++level)
        context.SetOutput(level, encoded.scalar<VariantPtr>()->layout[level]);
      context.SetOutput(levels, std::move(values[0]));
      return absl::OkStatus();
    }
    if (levels == 0) return StackDense(context, std::move(values));
    TROUPE_RETURN_IF_ERROR(SetSplits(context, values));
    return SetFlatValues(context, std::move(values));
  }

 private:
  static absl::Status StackDense(KernelContext& context,
                                 std::vector<Tensor> values) {
    if (values.empty()) return context.AllocateOutput(0, {0}).status();
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(0), 1, "encoded_ragged"));
    return StackItems(context, values, PartialShape());
  }

  static absl::Status SetSplits(KernelContext& context,
                                const std::vector<Tensor>& values) {
    const Tensor& encoded = context.input(0);
    const int outer = encoded.rank() - 1;
    for (int axis = 0; axis < outer; ++axis) {
      TROUPE_ASSIGN_OR_RETURN(
          Tensor splits,
          IndexVector(context,
                      SizeSum({DimProduct(encoded.shape(), 0, axis + 1), 1})));
      for (int64_t i = 0; i < splits.size(); ++i)
        splits.data<int64_t>()[i] = i * encoded.dim(axis + 1);
      TROUPE_RETURN_IF_ERROR(
          SetIntVectorOutput(context, axis, splits.flat<int64_t>()));
    }
    std::vector<std::vector<Tensor>> nested;
    for (int64_t i = 0; i < encoded.size(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          nested.emplace_back(),
          CheckedSplits(context, encoded.data<VariantPtr>()[i]->layout,
                        values[i]));
      // One row that holds all of this variant's.
      const int64_t rows =
          nested[i].empty() ? values[i].dim(0) : nested[i][0].size() - 1;
      TROUPE_ASSIGN_OR_RETURN(Tensor whole, IndexVector(context, 2));
      whole.data<int64_t>()[1] = rows;
      nested[i].insert(nested[i].begin(), std::move(whole));
    }
    for (int level = 0; outer + level + 1 < context.num_outputs(); ++level) {
      int64_t rows = 0;
      for (const std::vector<Tensor>& own : nested)
        rows += own[level].size() - 1;
      TROUPE_ASSIGN_OR_RETURN(Tensor joined, IndexVector(context, rows + 1));
      int64_t* last = joined.data<int64_t>();
      for (const std::vector<Tensor>& own : nested) {
        const int64_t offset = *last;
        for (int64_t split : own[level].flat<int64_t>().subspan(1))
          *++last = SizeSum({offset, split});
      }
      TROUPE_RETURN_IF_ERROR(
          SetIntVectorOutput(context, outer + level, joined.flat<int64_t>()));
    }
    return absl::OkStatus();
  }

  // What came of an empty batch does not know the shape of its rows.
  static absl::Status SetFlatValues(KernelContext& context,
                                    std::vector<Tensor> values) {
    const int index = context.num_outputs() - 1;
    if (values.empty()) return context.AllocateOutput(index, {0}).status();
    const auto has_no_rows = [](const Tensor& own) { return own.dim(0) == 0; };
    if (!std::ranges::all_of(values, has_no_rows))
      std::erase_if(values, has_no_rows);
    for (const Tensor& own : values) {
      if (own.dim(0) > 0 && IndexSpan(own.shape()).subspan(1) !=
                                IndexSpan(values[0].shape()).subspan(1)) {
        return InvalidArgument("cannot join values of shapes ",
                               values[0].shape(), " and ", own.shape());
      }
    }
    TROUPE_ASSIGN_OR_RETURN(context.output(index), JoinRows(context, values));
    return absl::OkStatus();
  }

  const int64_t input_levels_;  // Or -1 for whatever fits.
  const DType splits_type_;
};

// Joins the gradients of the rows' values. A row that no result depends on has
// no gradient, and the splits then say how many zeros stand for it.
class RaggedToVariantGradientKernel final : public Kernel {
 public:
  explicit RaggedToVariantGradientKernel(KernelSetup& setup) {
    RequireRaggedTypes(setup);
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& encoded = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Tensor splits,
                            AsIndices(context, context.input(1)));
    TROUPE_ASSIGN_OR_RETURN(
        const Shape shape,
        ReadIntVector(context.input(2), "dense_values_shape"));
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    SetZero(*output);
    const int64_t row_size =
        shape.empty() ? 1 : NumElements(IndexSpan(shape).subspan(1));
    int64_t at = 0;
    for (int64_t i = 0; i < encoded.size() && at >= 0; ++i) {
      const Variant* ragged = encoded.data<VariantPtr>()[i].get();
      const Tensor* values = nullptr;
      int64_t size = encoded.rank() == 0 ? output->size() : -1;
      if (ragged != nullptr) {
        TROUPE_ASSIGN_OR_RETURN(values, RaggedValues(ragged, output->dtype()));
        size = values->size();
      } else if (size < 0 && i + 1 < splits.size()) {
        const int64_t* bounds = splits.data<int64_t>() + i;
        if (bounds[0] >= 0 && bounds[0] <= bounds[1])
          size = NumElements({bounds[1] - bounds[0], row_size});
      }
      if (values != nullptr && size <= output->size() - at)
        TROUPE_RETURN_IF_ERROR(CopyRange(*values, 0, *output, at, size));
      at = SizeSum({at, size});
    }
    if (at != output->size())
      return InvalidArgument("the rows' gradients do not fill shape ", shape);
    return absl::OkStatus();
  }
};

}  // namespace

void AddRaggedVariantKernels(KernelRegistry& kernels) {
  kernels.Add("RaggedTensorFromVariant", KernelOf<RaggedFromVariantKernel>());
  kernels.Add("RaggedTensorToVariant", KernelOf<RaggedToVariantKernel>());
  kernels.Add("RaggedTensorToVariantGradient",
              KernelOf<RaggedToVariantGradientKernel>());
}

}  // namespace troupe
