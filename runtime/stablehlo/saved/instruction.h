// The ops of the static module, as they are being worked out.
#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_INSTRUCTION_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_INSTRUCTION_H_

#include <optional>
#include <string>
#include <vector>

#include "runtime/stablehlo/saved/module.h"

namespace troupe::saved {

// A token, or a tensor of static shape.
struct Value {
  static Value Known(Type type, Ints numbers) {
    return {.type = std::move(type), .known = std::move(numbers)};
  }

  const Shape& dims() const { return type.dims(); }

  Type type;
  // Its elements, if they follow from the shapes of the arguments. Such a value
  // is only written if an op that is written uses it.
  std::optional<Ints> known;
  int id = -1;  // Its number in the text, if it is not known.

  // If it is the sum of the value numbered `base` and known numbers. That is
  // how a slice of known size at an unknown place gives its limit.
  int base = -1;
  Ints offset;
};

using Values = std::vector<Value>;

// One op with its operands. Unless a comment says otherwise, nothing in it has
// been checked.
struct Instruction {
  // The numbers of an attribute, or null if it has none or is missing.
  const Ints* FindNumbers(absl::string_view attr_name) const {
    const AttrPtr attr = FindAttr(attrs, attr_name);
    return attr != nullptr && attr->numbers ? &*attr->numbers : nullptr;
  }

  absl::string_view name;  // One for which there is an OpSpec.
  Values operands;
  std::vector<NamedAttr> attrs;
  // As saved: they may have dynamic dimensions.
  std::vector<Type> results;
  // The shapes of the results, where operands have given them.
  std::vector<Shape> shapes;
  std::vector<const Region*> regions;
};

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_INSTRUCTION_H_
