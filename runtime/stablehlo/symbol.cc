#include "runtime/stablehlo/symbol.h"

#include "runtime/stablehlo/ops.h"

namespace troupe::hlo {
namespace {

absl::Status Varies(absl::string_view what) {
  return Unimplemented(what, " differs between its iterations or branches");
}

bool AreSame(const std::optional<Source>& a, const std::optional<Source>& b) {
  if (!a || !b) return !a && !b;
  return a->kind == b->kind && a->index == b->index &&
         a->constant.buffer() == b->constant.buffer();
}

absl::StatusOr<bool> GeneralizeList(List& list, const List& other,
                                    int first_inner) {
  const std::optional<Shape> shape =
      list.ItemShape() ? list.ItemShape() : other.ItemShape();
  if (list.dtype != other.dtype || list.max_items != other.max_items ||
      list.declared_shape != other.declared_shape ||
      (other.ItemShape() && other.ItemShape() != shape))
    return Varies("the shape of a list's items");
  const List before = list;
  list.only.reset();
  list.capacity = std::max(list.capacity, other.capacity);
  const Value each = list.each ? list.each : other.each;
  const auto has_only_each = [&](const List& one) {
    return one.each == each || (!one.ItemShape() && one.IsEmpty());
  };
  if (each && (each.is_constant() || each.id() < first_inner) &&
      has_only_each(list) && has_only_each(other)) {
    list.each = each;
  } else if (shape) {
    list.Stack(*shape);
  }
  return list.capacity != before.capacity || list.each != before.each ||
         list.items != before.items;
}

absl::StatusOr<bool> GeneralizeOptional(Optional& optional,
                                        const Optional& other) {
  if (other.parts.empty()) return false;
  const bool is_filled = optional.parts.empty();
  for (size_t i = 0; is_filled && i < other.parts.size(); ++i)
    optional.parts.push_back(
        Zeros(other.is_present.builder(), other.parts[i].type()));
  if (!std::ranges::equal(optional.parts, other.parts, {}, &Value::type,
                          &Value::type))
    return Varies("the shape of an optional");
  return is_filled;
}

}  // namespace

std::optional<Shape> List::ItemShape() const {
  if (each) return each.shape();
  if (!items || items.rank() == 0) return std::nullopt;
  return Shape(items.shape().begin() + 1, items.shape().end());
}

void List::Stack(const Shape& item_shape) {
  Shape shape = item_shape;
  shape.insert(shape.begin(), capacity);
  if (items) {
    Shape after(shape.size(), 0);
    after[0] = capacity - items.dim(0);
    items = Pad(items, Number(items, 0), Shape(shape.size(), 0), after);
  } else {
    items =
        each ? BroadcastTo(each, shape) : Zeros(size.builder(), {dtype, shape});
  }
  each = Value();
}

const Padded* FindPadded(const Symbols& symbols) {
  for (const Symbol& symbol : symbols) {
    if (const auto* padded = std::get_if<Padded>(&symbol)) return padded;
  }
  return nullptr;
}

std::vector<Value*> PartsOf(Symbol& symbol) {
  std::vector<Value*> parts;
  if (auto* value = std::get_if<Value>(&symbol)) parts = {value};
  if (auto* list = std::get_if<List>(&symbol)) {
    parts = {&list->size};
    if (list->items) parts.push_back(&list->items);
  }
  if (auto* optional = std::get_if<Optional>(&symbol)) {
    parts = {&optional->is_present};
    for (Value& part : optional->parts) parts.push_back(&part);
  }
  return parts;
}

absl::StatusOr<bool> Generalize(Symbol& symbol, const Symbol& other,
                                int first_inner) {
  if (symbol.index() != other.index()) return Varies("the kind of a value");
  if (std::holds_alternative<Padded>(symbol))
    return Varies("the number of rows of a tensor");
  if (auto* list = std::get_if<List>(&symbol))
    return GeneralizeList(*list, std::get<List>(other), first_inner);
  if (auto* optional = std::get_if<Optional>(&symbol))
    return GeneralizeOptional(*optional, std::get<Optional>(other));
  if (const auto* value = std::get_if<Value>(&symbol)) {
    if (value->type() != std::get<Value>(other).type())
      return Varies("the shape of a tensor");
  } else if (const auto* handle = std::get_if<Handle>(&symbol)) {
    if (handle->variable != std::get<Handle>(other).variable)
      return Varies("the variable that a handle names");
  } else if (!AreSame(std::get<Opaque>(symbol).source,
                      std::get<Opaque>(other).source)) {
    return Varies("a value that only the host can hold");
  }
  return false;
}

}  // namespace troupe::hlo
