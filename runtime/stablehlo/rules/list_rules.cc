// Tensor lists and optionals, which loops and branches keep for their
// gradients, and the two ops that take them as well as tensors.
#include <algorithm>

#include "runtime/stablehlo/rule.h"

namespace troupe::hlo {
namespace {

// The host refuses lists that are much longer.
constexpr int64_t kMostItems = int64_t{1} << 20;

Value Count(Builder& builder, int64_t count) {
  return builder.Integer(DType::kInt32, count);
}

// A shape with -1 for each unknown size, or the scalar -1 for any shape.
absl::StatusOr<PartialShape> DeclaredShape(const OpContext& op, int input) {
  TROUPE_ASSIGN_OR_RETURN(const Shape sizes, op.Ints(input));
  if (op.In(input).rank() == 0 && sizes[0] == -1) return PartialShape();
  TROUPE_REQUIRE(op.In(input).rank() == 1 &&
                 std::ranges::all_of(sizes, [](int64_t n) { return n >= -1; }));
  return PartialShape(sizes);
}

absl::StatusOr<List> InputList(const OpContext& op) {
  if (op.As<List>(0) == nullptr)
    return Unimplemented("it takes a list that the host made");
  TROUPE_REQUIRE(op.attrs().Find("element_dtype") == nullptr ||
                 op.attrs().Type("element_dtype") == op.As<List>(0)->dtype);
  return *op.As<List>(0);
}

absl::StatusOr<List> NewList(const OpContext& op, int shape_input,
                             int64_t size) {
  const DType dtype = op.attrs().Type("element_dtype");
  TROUPE_ASSIGN_OR_RETURN(const PartialShape shape,
                          DeclaredShape(op, shape_input));
  TROUPE_REQUIRE(!ElementText(dtype).empty() && size >= 0 &&
                 size <= kMostItems);
  return List{.dtype = dtype,
              .declared_shape = shape,
              .size = Count(op.builder(), size),
              .capacity = size};
}

// The shape of the list's items, by what it holds or else by what is declared,
// there and in an input.
absl::StatusOr<Shape> ShapeOfItems(const OpContext& op, const List& list,
                                   int shape_input) {
  if (const std::optional<Shape> shape = list.ItemShape()) return *shape;
  TROUPE_ASSIGN_OR_RETURN(const PartialShape given,
                          DeclaredShape(op, shape_input));
  const std::optional<PartialShape> shape = given.Merge(list.declared_shape);
  TROUPE_REQUIRE(shape && shape->IsFullyKnown());
  return shape->dims();
}

absl::StatusOr<Value> ItemAt(const OpContext& op, const List& list, Value index,
                             int shape_input) {
  TROUPE_REQUIRE(index.rank() == 0 && !list.IsEmpty());
  op.Check(index >= 0);
  op.Check(index < list.size);
  if (list.each) return list.each;
  if (list.items) return RowAt(list.items, index);
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          ShapeOfItems(op, list, shape_input));
  return Zeros(op.builder(), {list.dtype, shape});
}

absl::Status Store(List& list, Value index, Value item) {
  TROUPE_REQUIRE(list.declared_shape.Accepts(item.shape()) &&
                 list.ItemShape().value_or(item.shape()) == item.shape());
  const bool is_first = !list.ItemShape();
  list.Stack(item.shape());
  list.items = WithRowAt(list.items, item, index);
  list.only = is_first ? std::optional(std::pair(index, item)) : std::nullopt;
  return absl::OkStatus();
}

absl::Status EmptyList(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(List list, NewList(op, 0, 0));
  TROUPE_ASSIGN_OR_RETURN(list.max_items, op.Int(1));
  return op.Give({list});
}

absl::Status ReserveList(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t size, op.Int(1));
  TROUPE_ASSIGN_OR_RETURN(const List list, NewList(op, 0, size));
  return op.Give({list});
}

absl::Status FromTensor(OpContext& op) {
  TROUPE_REQUIRE(op.In(0).rank() > 0);
  TROUPE_ASSIGN_OR_RETURN(List list, NewList(op, 1, op.In(0).dim(0)));
  list.items = op.In(0);
  TROUPE_REQUIRE(list.declared_shape.Accepts(*list.ItemShape()));
  return op.Give({list});
}

absl::Status GetItem(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const List list, InputList(op));
  TROUPE_ASSIGN_OR_RETURN(const Value item, ItemAt(op, list, op.In(1), 2));
  return op.Give(item);
}

absl::Status SetItem(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(List list, InputList(op));
  const Value index = op.In(1);
  if (op.attrs().Bool("resize_if_index_out_of_bounds"))
    return Unimplemented("its list grows as it is written");
  TROUPE_REQUIRE(index.rank() == 0);
  op.Check(index >= 0);
  op.Check(index < list.size);
  TROUPE_RETURN_IF_ERROR(Store(list, index, op.In(2)));
  return op.Give({list});
}

// The loop around a push makes room for all its pushes.
absl::Status PushBack(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(List list, InputList(op));
  const Value item = op.In(1);
  list.capacity = std::max(list.capacity, list.size.AsInt().value_or(0) + 1);
  op.Check(list.size <
           Count(op.builder(), list.max_items >= 0
                                   ? std::min(list.max_items, list.capacity)
                                   : list.capacity));
  if (list.each == item || (list.IsEmpty() && !list.items)) {
    TROUPE_REQUIRE(list.declared_shape.Accepts(item.shape()));
    list.each = item;
  } else {
    TROUPE_RETURN_IF_ERROR(Store(list, list.size, item));
  }
  list.size = list.size + 1;
  return op.Give({list});
}

absl::Status PopBack(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(List list, InputList(op));
  const Value last = list.size - 1;
  TROUPE_ASSIGN_OR_RETURN(const Value item, ItemAt(op, list, last, 1));
  list.size = last;
  list.only.reset();
  return op.Give({list, item});
}

// All items as one tensor. Input `shape_input` must agree with their shape.
absl::StatusOr<Value> AllItems(const OpContext& op, int shape_input) {
  TROUPE_ASSIGN_OR_RETURN(List list, InputList(op));
  const std::optional<int64_t> size = list.size.AsInt();
  if (!size) return Unimplemented("only a run knows the length of its list");
  TROUPE_ASSIGN_OR_RETURN(const Shape shape,
                          ShapeOfItems(op, list, shape_input));
  TROUPE_ASSIGN_OR_RETURN(const PartialShape given,
                          DeclaredShape(op, shape_input));
  TROUPE_REQUIRE(given.Accepts(shape));
  list.Stack(shape);
  return SliceAlong(list.items, 0, 0, *size);
}

absl::Status StackList(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Value items, AllItems(op, 1));
  const int64_t expected = op.attrs().Int("num_elements");
  TROUPE_REQUIRE(expected == -1 || expected == items.dim(0));
  return op.Give(items);
}

absl::Status GatherItems(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const Value items, AllItems(op, 2));
  const Value places = Reshape(op.In(1), {op.In(1).size(), 1});
  op.CheckIndices(places, items.dim(0));
  return op.Give(Gather(items, places, {0}, Axes(1, items.rank())));
}

absl::Status ElementShape(OpContext& op) {
  TROUPE_ASSIGN_OR_RETURN(const List list, InputList(op));
  if (!list.declared_shape.has_rank())
    return op.Give(op.builder().Integer(op.output_type(), -1));
  return op.GiveInts(list.declared_shape.dims());
}

absl::StatusOr<List> SumOfLists(const OpContext& op, List sum, List term) {
  const auto shape = sum.declared_shape.Merge(term.declared_shape);
  TROUPE_REQUIRE(shape && sum.dtype == term.dtype);
  op.Check(Equal(sum.size, term.size));
  sum.declared_shape = *shape;
  if (!term.ItemShape()) return sum;
  TROUPE_REQUIRE(sum.ItemShape().value_or(*term.ItemShape()) ==
                 *term.ItemShape());
  sum.capacity = term.capacity = std::max(sum.capacity, term.capacity);
  sum.Stack(*term.ItemShape());
  term.Stack(*term.ItemShape());
  // The gradient of reading an item adds one such list in each iteration.
  if (sum.only) {
    std::swap(sum.items, term.items);
    term.only = sum.only;
  }
  const auto [index, item] = term.only.value_or(std::pair<Value, Value>());
  sum.items = item ? WithRowAt(sum.items, RowAt(sum.items, index) + item, index)
                   : sum.items + term.items;
  sum.only.reset();
  return sum;
}

absl::Status AddMany(OpContext& op) {
  if (op.As<List>(0) != nullptr) {
    List sum = *op.As<List>(0);
    for (int i = 1; i < op.num_inputs(); ++i) {
      TROUPE_REQUIRE(op.As<List>(i) != nullptr);
      TROUPE_ASSIGN_OR_RETURN(sum, SumOfLists(op, sum, *op.As<List>(i)));
    }
    return op.Give({sum});
  }
  Value sum = op.In(0);
  for (const Value term : op.Inputs(1, op.num_inputs())) {
    TROUPE_REQUIRE(term.shape() == sum.shape());
    sum = sum + term;
  }
  return op.Give(sum);
}

absl::Status ZerosLike(OpContext& op) {
  Symbol symbol = op.symbols()[0];
  const auto clear = [&](Value& value) {
    if (value) value = Zeros(op.builder(), value.type());
  };
  if (auto* list = std::get_if<List>(&symbol)) {
    clear(list->items);
    clear(list->each);
    list->only.reset();
  } else if (auto* optional = std::get_if<Optional>(&symbol)) {
    std::ranges::for_each(optional->parts, clear);
  } else {
    symbol = Zeros(op.builder(), op.In(0).type());
  }
  return op.Give({symbol});
}

absl::Status MakeOptional(OpContext& op) {
  return op.Give(
      {Optional{op.builder().Integer(DType::kBool, op.num_inputs() > 0),
                op.Inputs(0, op.num_inputs())}});
}

absl::Status OpenOptional(OpContext& op) {
  const auto* optional = op.As<Optional>(0);
  const std::vector<PartialShape>& shapes = op.attrs().Shapes("output_shapes");
  TROUPE_REQUIRE(optional != nullptr &&
                 optional->parts.size() == shapes.size() &&
                 std::ssize(shapes) == op.num_outputs());
  for (int i = 0; i < op.num_outputs(); ++i)
    TROUPE_REQUIRE(shapes[i].Accepts(optional->parts[i].shape()) &&
                   optional->parts[i].dtype() == op.output_type(i));
  op.Check(optional->is_present);
  return op.GiveValues(optional->parts);
}

}  // namespace

void AddListRules(Rules& rules) {
  rules.Add("EmptyTensorList", {EmptyList});
  rules.Add("TensorListReserve", {ReserveList});
  rules.Add("TensorListFromTensor", {FromTensor});
  rules.Add("TensorListGetItem", {GetItem});
  rules.Add("TensorListSetItem", {SetItem});
  rules.Add("TensorListPushBack", {PushBack});
  rules.Add("TensorListPopBack", {PopBack});
  rules.Add("TensorListStack", {StackList});
  rules.Add("TensorListGather", {GatherItems});
  rules.Add("TensorListElementShape", {ElementShape});
  rules.Add("TensorListLength", {[](OpContext& op) -> absl::Status {
              TROUPE_ASSIGN_OR_RETURN(const List list, InputList(op));
              return op.Give(list.size);
            }});
  rules.Add("AccumulateNV2 AddN", {AddMany, true});
  rules.Add("ZerosLike", {ZerosLike});
  rules.Add("OptionalFromValue OptionalNone", {MakeOptional});
  rules.Add("OptionalGetValue", {OpenOptional});
  rules.Add("OptionalHasValue", {[](OpContext& op) {
              TROUPE_REQUIRE(op.As<Optional>(0) != nullptr);
              return op.Give(op.As<Optional>(0)->is_present);
            }});
}

}  // namespace troupe::hlo
