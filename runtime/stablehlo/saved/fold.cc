#include "runtime/stablehlo/saved/fold.h"

#include <algorithm>

#include "runtime/stablehlo/saved/op_specs.h"

namespace troupe::saved {
namespace {

using MaybeNumber = std::optional<int64_t>;

// Arithmetic wraps, so it is done on unsigned numbers.
int64_t Negated(int64_t a) {
  return static_cast<int64_t>(-static_cast<uint64_t>(a));
}

MaybeNumber FoldUnary(absl::string_view name, int64_t a) {
  if (name == "abs") return a < 0 ? Negated(a) : a;
  if (name == "negate") return Negated(a);
  if (name == "not") return ~a;
  if (name == "sign") return (a > 0) - (a < 0);
  return std::nullopt;
}

MaybeNumber FoldBinary(absl::string_view name, int64_t a, int64_t b,
                       const Element& element) {
  if (name == "and") return a & b;
  if (name == "or") return a | b;
  if (name == "xor") return a ^ b;
  if (name == "maximum") return std::max(a, b);
  if (name == "minimum") return std::min(a, b);
  if (element.kind == Element::kBool) return std::nullopt;
  const auto bits = static_cast<uint64_t>(a);
  if (name == "add") return static_cast<int64_t>(bits + b);
  if (name == "subtract") return static_cast<int64_t>(bits - b);
  if (name == "multiply") return static_cast<int64_t>(bits * b);
  // Division by zero gives what it does in XLA's compiled code. It is not left
  // to the plug-in, which may trap when it folds such constants itself.
  if (name == "divide") return b == 0 ? -1 : b == -1 ? Negated(a) : a / b;
  if (name == "remainder") return b == 0 ? a : b == -1 ? 0 : a % b;
  return std::nullopt;
}

MaybeNumber FoldComparison(absl::string_view direction, int64_t a, int64_t b) {
  if (direction == "EQ") return a == b;
  if (direction == "NE") return a != b;
  if (direction == "GE") return a >= b;
  if (direction == "GT") return a > b;
  if (direction == "LE") return a <= b;
  if (direction == "LT") return a < b;
  return std::nullopt;
}

// The element at `position`, if there is one.
MaybeNumber NumberAt(const Value& value, const Shape& position) {
  if (position.size() != value.dims().size()) return std::nullopt;
  for (size_t i = 0; i < position.size(); ++i) {
    if (position[i] < 0 || position[i] >= value.dims()[i]) return std::nullopt;
  }
  int64_t flat = 0;
  for (size_t i = 0; i < position.size(); ++i)
    flat = flat * value.dims()[i] + position[i];
  return (*value.known)[flat];
}

MaybeNumber FoldBroadcast(const Instruction& op, const Shape& position) {
  const Ints* axes = op.FindNumbers("broadcast_dimensions");
  Shape from = op.operands[0].dims();
  if (axes == nullptr || axes->size() != from.size()) return std::nullopt;
  for (size_t i = 0; i < from.size(); ++i) {
    const int64_t axis = (*axes)[i];
    if (axis < 0 || axis >= std::ssize(position)) return std::nullopt;
    from[i] = from[i] == 1 ? 0 : position[axis];
  }
  return NumberAt(op.operands[0], from);
}

MaybeNumber FoldSlice(const Instruction& op, Shape position) {
  const Ints* starts = op.FindNumbers("start_indices");
  const Ints* strides = op.FindNumbers("strides");
  if (starts == nullptr || starts->size() != position.size() ||
      strides == nullptr || strides->size() != position.size())
    return std::nullopt;
  for (size_t i = 0; i < position.size(); ++i) {
    if (__builtin_mul_overflow(position[i], (*strides)[i], &position[i]) ||
        __builtin_add_overflow(position[i], (*starts)[i], &position[i]))
      return std::nullopt;
  }
  return NumberAt(op.operands[0], position);
}

// The attribute "dimension", if it is an axis of `shape`.
MaybeNumber AxisOf(const Instruction& op, const Shape& shape) {
  const Ints* axis = op.FindNumbers("dimension");
  if (axis == nullptr || axis->size() != 1 || axis->front() < 0 ||
      axis->front() >= std::ssize(shape))
    return std::nullopt;
  return axis->front();
}

MaybeNumber FoldConcatenate(const Instruction& op, Shape position) {
  const MaybeNumber axis = AxisOf(op, position);
  if (!axis) return std::nullopt;
  for (const Value& part : op.operands) {
    if (part.dims().size() != position.size()) break;
    if (position[*axis] < part.dims()[*axis]) return NumberAt(part, position);
    position[*axis] -= part.dims()[*axis];
  }
  return std::nullopt;
}

MaybeNumber FoldElementwise(const Instruction& op, const Type& result,
                            int64_t index) {
  const absl::string_view name = Unversioned(op.name);
  if (op.operands.size() > 3) return std::nullopt;
  Ints x;
  for (const Value& operand : op.operands) {
    const bool broadcast = op.operands.size() == 3 && operand.dims().empty();
    if (!broadcast && operand.dims() != result.dims()) return std::nullopt;
    x.push_back((*operand.known)[broadcast ? 0 : index]);
  }
  if (x.size() == 1 && name == "convert")
    return result.element->kind == Element::kBool ? x[0] != 0 : x[0];
  if (x.size() == 1) return FoldUnary(name, x[0]);
  if (x.size() == 2 && name == "compare") {
    return FoldComparison(FindAttr(op.attrs, "comparison_direction")->bytes,
                          x[0], x[1]);
  }
  if (x.size() == 2) return FoldBinary(name, x[0], x[1], *result.element);
  if (name == "select") return x[0] != 0 ? x[1] : x[2];
  if (name == "clamp") return std::min(std::max(x[1], x[0]), x[2]);
  return std::nullopt;
}

MaybeNumber FoldElement(const Instruction& op, const Type& result,
                        int64_t index) {
  Shape position = result.dims();
  for (int64_t i = std::ssize(position) - 1, rest = index; i >= 0; --i) {
    position[i] = rest % result.dims()[i];
    rest /= result.dims()[i];
  }
  const absl::string_view name = Unversioned(op.name);
  if (name == "broadcast_in_dim") return FoldBroadcast(op, position);
  if (name == "concatenate") return FoldConcatenate(op, position);
  if (name == "slice") return FoldSlice(op, position);
  if (name != "reshape") return FoldElementwise(op, result, index);
  const Ints& all = *op.operands[0].known;
  if (std::ssize(all) != NumElements(result.dims())) return std::nullopt;
  return all[index];
}

}  // namespace

std::optional<Ints> Fold(const Instruction& instruction, const Type& result) {
  const Values& operands = instruction.operands;
  if (result.kind != Type::kTensor || !result.element->IsKnowable() ||
      operands.empty())
    return std::nullopt;
  const int64_t count = NumElements(result.dims());
  if (count > kMostKnownElements) return std::nullopt;
  if (instruction.name == "get_dimension_size_v1") {
    const MaybeNumber axis = AxisOf(instruction, operands[0].dims());
    if (!axis || count != 1) return std::nullopt;
    // A size that its type cannot hold is left for the plug-in to refuse.
    const int64_t size = operands[0].dims()[*axis];
    if (result.element->Wrap(size) != size) return std::nullopt;
    return Ints{size};
  }
  for (const Value& operand : operands) {
    if (!operand.known) return std::nullopt;
  }
  Ints numbers;
  for (int64_t i = 0; i < count; ++i) {
    const MaybeNumber number = FoldElement(instruction, result, i);
    if (!number) return std::nullopt;
    numbers.push_back(result.element->Wrap(*number));
  }
  return numbers;
}

}  // namespace troupe::saved
