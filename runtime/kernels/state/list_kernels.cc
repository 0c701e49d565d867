// Tensor lists and optionals. Both are values: an op that changes one works in
// place if it is the sole owner, and on a copy if not.
#include <algorithm>
#include <memory>

#include "runtime/core/variant.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/state/handle.h"
#include "runtime/kernels/state/items.h"
#include "runtime/kernels/state/state_kernels.h"

namespace troupe {
namespace {

using Kind = Variant::Kind;

absl::Status ExpectKind(const VariantPtr& variant, Kind kind) {
  if (variant != nullptr && variant->kind == kind) return absl::OkStatus();
  return InvalidArgument("the variant is not ",
                         kind == Kind::kList ? "a tensor list" : "an optional");
}

absl::StatusOr<const Variant*> InputVariant(const KernelContext& context,
                                            Kind kind = Kind::kList) {
  const Tensor& tensor = context.input(0);
  TROUPE_RETURN_IF_ERROR(ExpectRank(tensor, 0, "a list or an optional"));
  TROUPE_RETURN_IF_ERROR(ExpectKind(tensor.scalar<VariantPtr>(), kind));
  return tensor.scalar<VariantPtr>().get();
}

absl::StatusOr<const Variant*> InputList(const KernelContext& context,
                                         DType element_dtype) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* list, InputVariant(context));
  TROUPE_RETURN_IF_ERROR(CheckItemType(list->element_dtype, element_dtype));
  return list;
}

absl::StatusOr<Variant*> OutputVariant(KernelContext& context, Variant value) {
  TROUPE_RETURN_IF_ERROR(
      context.SetScalarOutput(0, std::make_shared<Variant>(std::move(value))));
  return context.output(0).scalar<VariantPtr>().get();
}

// Passes the list of input 0 to output 0, where the caller may change it.
absl::StatusOr<Variant*> ForwardList(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* list, InputVariant(context));
  if (context.CanOverwrite(0) &&
      context.input(0).scalar<VariantPtr>().use_count() == 1) {
    return context.ForwardInput(0, 0).scalar<VariantPtr>().get();
  }
  return OutputVariant(context, *list);
}

// A shape with -1 for each unknown dimension, or the scalar -1 for any shape.
absl::StatusOr<PartialShape> ReadElementShape(const Tensor& tensor) {
  TROUPE_ASSIGN_OR_RETURN(Shape dims, ReadInts(tensor, "element_shape"));
  if (tensor.rank() == 0 && dims[0] == -1) return PartialShape();
  if (tensor.rank() != 1 || dims.size() > kMaxRank ||
      std::any_of(dims.begin(), dims.end(),
                  [](int64_t dim) { return dim < -1; })) {
    return InvalidArgument(
        "element_shape must be the scalar -1 or a vector of sizes, with -1 for "
        "those unknown");
  }
  return PartialShape(std::move(dims));
}

absl::StatusOr<PartialShape> RefinedElementShape(const Variant& list,
                                                 const Tensor& element_shape) {
  TROUPE_ASSIGN_OR_RETURN(PartialShape shape, ReadElementShape(element_shape));
  TROUPE_RETURN_IF_ERROR(Refine(shape, list.element_shape));
  return shape;
}

absl::StatusOr<Variant*> OutputEmptyList(KernelContext& context,
                                         DType element_dtype,
                                         const Tensor& element_shape) {
  TROUPE_ASSIGN_OR_RETURN(PartialShape shape, ReadElementShape(element_shape));
  return OutputVariant(context, {.element_dtype = element_dtype,
                                 .element_shape = std::move(shape)});
}

absl::Status SetSize(Variant& list, int64_t size) {
  TROUPE_RETURN_IF_ERROR(CheckItemCount(size));
  list.items.resize(size);
  return absl::OkStatus();
}

absl::Status Store(Variant& list, int64_t index, Tensor item, bool may_grow) {
  TROUPE_RETURN_IF_ERROR(CheckItemType(list.element_dtype, item.dtype()));
  TROUPE_RETURN_IF_ERROR(CheckItemShape(list.element_shape, item.shape()));
  if (may_grow && index >= std::ssize(list.items))
    TROUPE_RETURN_IF_ERROR(SetSize(list, index + 1));
  TROUPE_RETURN_IF_ERROR(CheckItemIndex(index, list.items.size()));
  TROUPE_RETURN_IF_ERROR(NoteDepth(item, list));
  list.items[index] = std::move(item);
  return absl::OkStatus();
}

absl::Status Append(Variant& list, Tensor item) {
  if (list.max_items >= 0 && std::ssize(list.items) >= list.max_items) {
    return InvalidArgument("the list is full: it holds at most ",
                           list.max_items, " items");
  }
  return Store(list, std::ssize(list.items), std::move(item), true);
}

// Stores the rows of input `rows_input` at the indices in the next input.
absl::Status StoreRows(KernelContext& context, int rows_input, Variant& list,
                       bool may_grow) {
  TROUPE_ASSIGN_OR_RETURN(std::vector<Tensor> rows,
                          UnstackInput(context, rows_input));
  const Tensor& indices = context.input(rows_input + 1);
  TROUPE_RETURN_IF_ERROR(ExpectShape(indices, {std::ssize(rows)}, "indices"));
  for (size_t i = 0; i < rows.size(); ++i) {
    TROUPE_RETURN_IF_ERROR(
        Store(list, indices.data<int32_t>()[i], std::move(rows[i]), may_grow));
  }
  return absl::OkStatus();
}

// A kernel that is a function of its context and of attributes read once.
struct ListAttributes {
  DType element_dtype;
  int64_t num_elements;
  bool may_grow;
  PartialShape element_shape;
};

class ListKernel final : public Kernel {
 public:
  using Function = absl::Status (*)(KernelContext&, const ListAttributes&);

  ListKernel(KernelSetup& setup, Function function)
      : function_(function),
        attributes_{setup.attrs.Type("element_dtype"),
                    setup.attrs.Int("num_elements"),
                    setup.attrs.Bool("resize_if_index_out_of_bounds"),
                    setup.attrs.Shape("element_shape")} {}

  absl::Status Compute(KernelContext& context) override {
    return function_(context, attributes_);
  }

 private:
  const Function function_;
  const ListAttributes attributes_;
};

absl::Status Empty(KernelContext& context, const ListAttributes& attributes) {
  TROUPE_ASSIGN_OR_RETURN(
      Variant * list,
      OutputEmptyList(context, attributes.element_dtype, context.input(0)));
  TROUPE_ASSIGN_OR_RETURN(list->max_items,
                          ReadInt(context.input(1), "max_num_elements"));
  return absl::OkStatus();
}

absl::Status Reserve(KernelContext& context, const ListAttributes& attributes) {
  TROUPE_ASSIGN_OR_RETURN(
      Variant * list,
      OutputEmptyList(context, attributes.element_dtype, context.input(0)));
  TROUPE_ASSIGN_OR_RETURN(const int64_t size,
                          ReadInt(context.input(1), "num_elements"));
  return SetSize(*list, size);
}

absl::Status FromTensor(KernelContext& context) {
  const PartialShape row_shape =
      WithoutFirstAxis(PartialShape(context.input(0).shape()));
  TROUPE_ASSIGN_OR_RETURN(
      Variant * list,
      OutputEmptyList(context, context.input(0).dtype(), context.input(1)));
  TROUPE_RETURN_IF_ERROR(NoteDepth(context.input(0), *list));
  TROUPE_ASSIGN_OR_RETURN(list->items, UnstackInput(context, 0));
  return CheckItemShape(list->element_shape, row_shape.dims());
}

absl::Status Split(KernelContext& context) {
  PartialShape row_shape =
      WithoutFirstAxis(PartialShape(context.input(0).shape()));
  TROUPE_ASSIGN_OR_RETURN(
      Variant * list,
      OutputEmptyList(context, context.input(0).dtype(), context.input(1)));
  if (list->element_shape.rank() == 0)
    return InvalidArgument("a tensor cannot be split into scalars");
  TROUPE_RETURN_IF_ERROR(NoteDepth(context.input(0), *list));
  TROUPE_ASSIGN_OR_RETURN(list->items,
                          SplitInput(context, 0, context.input(2)));
  return Refine(row_shape, WithoutFirstAxis(list->element_shape));
}

absl::Status Scatter(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(
      Variant * list,
      OutputEmptyList(context, context.input(0).dtype(), context.input(2)));
  int64_t size = -1;
  if (context.num_inputs() > 3) {
    TROUPE_ASSIGN_OR_RETURN(size, ReadInt(context.input(3), "num_elements"));
  }
  if (size != -1) TROUPE_RETURN_IF_ERROR(SetSize(*list, size));
  return StoreRows(context, 0, *list, /*may_grow=*/size == -1);
}

absl::Status ScatterIntoExisting(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Variant * list, ForwardList(context));
  return StoreRows(context, 1, *list, /*may_grow=*/true);
}

absl::Status Resize(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Variant * list, ForwardList(context));
  TROUPE_ASSIGN_OR_RETURN(const int64_t size,
                          ReadInt(context.input(1), "size"));
  return SetSize(*list, size);
}

absl::Status PushBack(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Variant * list, ForwardList(context));
  TROUPE_ASSIGN_OR_RETURN(Tensor item, TakeToKeep(context, 1));
  return Append(*list, std::move(item));
}

absl::Status PopBack(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(Variant * list, ForwardList(context));
  TROUPE_RETURN_IF_ERROR(
      CheckItemType(list->element_dtype, context.output_type(1)));
  if (list->items.empty())
    return InvalidArgument("cannot pop from an empty list");
  Tensor item = std::move(list->items.back());
  list->items.pop_back();
  if (!item.has_value()) {
    TROUPE_ASSIGN_OR_RETURN(const PartialShape shape,
                            RefinedElementShape(*list, context.input(1)));
    TROUPE_ASSIGN_OR_RETURN(item,
                            ZeroItem(context, list->element_dtype, shape));
  }
  context.SetOutput(1, std::move(item));
  return absl::OkStatus();
}

absl::Status SetItem(KernelContext& context, const ListAttributes& attributes) {
  TROUPE_ASSIGN_OR_RETURN(Variant * list, ForwardList(context));
  TROUPE_ASSIGN_OR_RETURN(const int64_t index,
                          ReadInt(context.input(1), "index"));
  TROUPE_ASSIGN_OR_RETURN(Tensor item, TakeToKeep(context, 2));
  return Store(*list, index, std::move(item), attributes.may_grow);
}

absl::Status GetItem(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* list,
                          InputList(context, context.output_type(0)));
  TROUPE_ASSIGN_OR_RETURN(const int64_t index,
                          ReadInt(context.input(1), "index"));
  TROUPE_RETURN_IF_ERROR(CheckItemIndex(index, list->items.size()));
  if (list->items[index].has_value()) {
    context.output(0) = list->items[index];
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(PartialShape shape,
                          RefinedElementShape(*list, context.input(2)));
  if (!shape.IsFullyKnown()) {
    for (const Tensor& item : list->items) {
      if (item.has_value())
        TROUPE_RETURN_IF_ERROR(Refine(shape, PartialShape(item.shape())));
    }
  }
  TROUPE_ASSIGN_OR_RETURN(context.output(0),
                          ZeroItem(context, list->element_dtype, shape));
  return absl::OkStatus();
}

absl::Status Length(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* list, InputVariant(context));
  return context.SetScalarOutput(0, static_cast<int32_t>(list->items.size()));
}

absl::Status ElementShape(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* list, InputVariant(context));
  if (!list->element_shape.has_rank())
    return SetIntOutput(context, 0, {}, {-1});
  return SetIntVectorOutput(context, 0, list->element_shape.dims());
}

absl::Status StackList(KernelContext& context,
                       const ListAttributes& attributes) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* list,
                          InputList(context, context.output_type(0)));
  if (attributes.num_elements != -1 &&
      attributes.num_elements != std::ssize(list->items)) {
    return InvalidArgument("expected a list of ", attributes.num_elements,
                           " items, but it has ", list->items.size());
  }
  TROUPE_ASSIGN_OR_RETURN(const PartialShape shape,
                          RefinedElementShape(*list, context.input(1)));
  return StackItems(context, list->items, shape);
}

absl::Status Gather(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* list,
                          InputList(context, context.output_type(0)));
  TROUPE_ASSIGN_OR_RETURN(const PartialShape shape,
                          RefinedElementShape(*list, context.input(2)));
  TROUPE_RETURN_IF_ERROR(CheckItemCount(context.input(1).size()));
  std::vector<Tensor> picked;
  for (const int32_t index : context.input(1).flat<int32_t>()) {
    TROUPE_RETURN_IF_ERROR(CheckItemIndex(index, list->items.size()));
    picked.push_back(list->items[index]);
  }
  return StackItems(context, picked, shape);
}

// The length that every item with a value has, or -1.
int64_t CommonLength(const std::vector<Tensor>& items) {
  int64_t common = -1;
  for (const Tensor& item : items) {
    if (!item.has_value() || item.rank() == 0) continue;
    if (common != -1 && common != item.dim(0)) return -1;
    common = item.dim(0);
  }
  return common;
}

absl::Status Concat(KernelContext& context, const ListAttributes& attributes) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* list,
                          InputList(context, context.output_type(0)));
  PartialShape given = attributes.element_shape;
  Shape unset_lengths;
  if (context.num_inputs() > 1) {
    TROUPE_ASSIGN_OR_RETURN(given, ReadElementShape(context.input(1)));
    TROUPE_ASSIGN_OR_RETURN(unset_lengths,
                            ReadInts(context.input(2), "leading_dims"));
  }
  if (given.rank() == 0 || list->element_shape.rank() == 0)
    return InvalidArgument("scalars cannot be concatenated");
  PartialShape row_shape = WithoutFirstAxis(given);
  TROUPE_RETURN_IF_ERROR(
      Refine(row_shape, WithoutFirstAxis(list->element_shape)));

  int64_t length =
      list->element_shape.has_rank() ? list->element_shape.dims()[0] : -1;
  if (length == -1 && unset_lengths.empty()) length = CommonLength(list->items);
  if (length != -1) unset_lengths.assign(list->items.size(), length);
  return ConcatItems(context, list->items, row_shape, unset_lengths);
}

// Outputs copies of the lists in input 0, which may have any shape.
absl::StatusOr<absl::Span<VariantPtr>> CopyLists(KernelContext& context,
                                                 DType element_dtype) {
  TROUPE_ASSIGN_OR_RETURN(context.output(0),
                          context.device().allocator().Copy(context.input(0)));
  for (VariantPtr& list : context.output(0).flat<VariantPtr>()) {
    TROUPE_RETURN_IF_ERROR(ExpectKind(list, Kind::kList));
    TROUPE_RETURN_IF_ERROR(CheckItemType(list->element_dtype, element_dtype));
    list = std::make_shared<Variant>(*list);
  }
  return context.output(0).flat<VariantPtr>();
}

absl::Status PushBackBatch(KernelContext& context,
                           const ListAttributes& attributes) {
  TROUPE_ASSIGN_OR_RETURN(const auto lists,
                          CopyLists(context, attributes.element_dtype));
  TROUPE_ASSIGN_OR_RETURN(std::vector<Tensor> rows, UnstackInput(context, 1));
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.output(0), {std::ssize(rows)}, "the batch of lists"));
  for (size_t i = 0; i < rows.size(); ++i)
    TROUPE_RETURN_IF_ERROR(Append(*lists[i], std::move(rows[i])));
  return absl::OkStatus();
}

absl::Status ConcatLists(KernelContext& context,
                         const ListAttributes& attributes) {
  TROUPE_RETURN_IF_ERROR(
      ExpectShape(context.input(1), context.input(0).shape(), "input_b"));
  TROUPE_ASSIGN_OR_RETURN(const auto lists,
                          CopyLists(context, attributes.element_dtype));
  for (size_t i = 0; i < lists.size(); ++i) {
    Variant& head = *lists[i];
    const VariantPtr& tail = context.input(1).data<VariantPtr>()[i];
    TROUPE_RETURN_IF_ERROR(ExpectKind(tail, Kind::kList));
    TROUPE_RETURN_IF_ERROR(
        CheckItemType(tail->element_dtype, head.element_dtype));
    if (tail->element_shape != head.element_shape) {
      return InvalidArgument("cannot join lists of element shapes ",
                             head.element_shape, " and ", tail->element_shape);
    }
    TROUPE_RETURN_IF_ERROR(
        SetSize(head, std::ssize(head.items) + std::ssize(tail->items)));
    head.NoteItemsOf(*tail);
    std::copy_backward(tail->items.begin(), tail->items.end(),
                       head.items.end());
  }
  return absl::OkStatus();
}

// OptionalFromValue, and OptionalNone, which has no inputs.
absl::Status MakeOptional(KernelContext& context) {
  Variant optional = {.kind = Kind::kOptional,
                      .items = std::vector<Tensor>(context.num_inputs()),
                      .present = context.num_inputs() > 0};
  for (int i = 0; i < context.num_inputs(); ++i) {
    TROUPE_RETURN_IF_ERROR(NoteDepth(context.input(i), optional));
    TROUPE_ASSIGN_OR_RETURN(optional.items[i], TakeToKeep(context, i));
  }
  return OutputVariant(context, std::move(optional)).status();
}

absl::Status OptionalHasValue(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const Variant* optional,
                          InputVariant(context, Kind::kOptional));
  return context.SetScalarOutput(0, optional->present);
}

class OptionalGetValue final : public Kernel {
 public:
  explicit OptionalGetValue(KernelSetup& setup)
      : shapes_(setup.attrs.Shapes("output_shapes")) {
    if (shapes_.size() != setup.output_types.size()) {
      setup.Fail(InvalidArgument(
          "output_shapes and output_types must be equally long"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Variant* optional,
                            InputVariant(context, Kind::kOptional));
    if (!optional->present) return InvalidArgument("the optional has no value");
    if (optional->items.size() != shapes_.size()) {
      return InvalidArgument("the optional has ", optional->items.size(),
                             " components, not ", shapes_.size());
    }
    for (int i = 0; i < context.num_outputs(); ++i) {
      const Tensor& component = optional->items[i];
      TROUPE_RETURN_IF_ERROR(
          CheckItemType(component.dtype(), context.output_type(i)));
      TROUPE_RETURN_IF_ERROR(CheckItemShape(shapes_[i], component.shape()));
      context.output(i) = component;
    }
    return absl::OkStatus();
  }

 private:
  const std::vector<PartialShape> shapes_;
};

}  // namespace

void AddListKernels(KernelRegistry& kernels) {
  kernels.Add("EmptyTensorList", KernelOf<ListKernel>(Empty));
  kernels.Add("TensorListConcat", KernelOf<ListKernel>(Concat));
  kernels.Add("TensorListConcatLists", KernelOf<ListKernel>(ConcatLists));
  kernels.Add("TensorListConcatV2", KernelOf<ListKernel>(Concat));
  kernels.Add("TensorListElementShape", ElementShape);
  kernels.Add("TensorListFromTensor", FromTensor);
  kernels.Add("TensorListGather", Gather);
  kernels.Add("TensorListGetItem", GetItem);
  kernels.Add("TensorListLength", Length);
  kernels.Add("TensorListPopBack", PopBack);
  kernels.Add("TensorListPushBack", PushBack);
  kernels.Add("TensorListPushBackBatch", KernelOf<ListKernel>(PushBackBatch));
  kernels.Add("TensorListReserve", KernelOf<ListKernel>(Reserve));
  kernels.Add("TensorListResize", Resize);
  kernels.Add("TensorListScatter", Scatter);
  kernels.Add("TensorListScatterIntoExistingList", ScatterIntoExisting);
  kernels.Add("TensorListScatterV2", Scatter);
  kernels.Add("TensorListSetItem", KernelOf<ListKernel>(SetItem));
  kernels.Add("TensorListSplit", Split);
  kernels.Add("TensorListStack", KernelOf<ListKernel>(StackList));
  kernels.Add("OptionalFromValue", MakeOptional);
  kernels.Add("OptionalGetValue", KernelOf<OptionalGetValue>());
  kernels.Add("OptionalHasValue", OptionalHasValue);
  kernels.Add("OptionalNone", MakeOptional);
}

}  // namespace troupe
