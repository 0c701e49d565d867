// What flows along an edge while a group is translated. A module holds only
// tensors, so lists, optionals and handles exist here alone.
#ifndef TROUPE_RUNTIME_STABLEHLO_SYMBOL_H_
#define TROUPE_RUNTIME_STABLEHLO_SYMBOL_H_

#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/stablehlo/builder.h"
#include "runtime/stablehlo/translate.h"

namespace troupe::hlo {

// What a module cannot hold, such as strings. It can only be passed on.
struct Opaque {
  std::optional<Source> source;
};

struct Handle {
  int variable;  // The index of an input of the group.
};

// A tensor list whose items have one shape. One that was never written is zero.
struct List {
  bool IsEmpty() const { return size.AsInt() == 0; }
  // Nothing if no item has been written.
  std::optional<Shape> ItemShape() const;
  // Makes `items` hold all items, with a row for each of `capacity`.
  void Stack(const Shape& item_shape);

  DType dtype = DType::kInvalid;
  PartialShape declared_shape;  // Of an item.
  int64_t max_items = -1;       // Negative: no limit.
  Value size;                   // An int32 scalar.
  int64_t capacity = 0;         // No run gives it a larger size.

  // At most one of these is set. A loop's gradient keeps weights and shapes
  // from every iteration, and `each` saves their memory and keeps them known.
  Value items;
  Value each;  // Every item is this.
  // The index and the value of the only item that has been written.
  std::optional<std::pair<Value, Value>> only;
};

struct Optional {
  Value is_present;
  std::vector<Value> parts;  // None if no run gives it any.
};

// A tensor of which only a run knows how many rows it has, or that number. The
// module holds it as it would be with the most rows; see rules/unique_rules.cc.
struct Padded {
  Value value;
  Value count;         // An int32 scalar.
  const Node* origin;  // In the group's own body.
  bool is_count = false;
};

using Symbol = std::variant<Opaque, Value, Handle, List, Optional, Padded>;
using Symbols = std::vector<Symbol>;

// The first that is padded, or null.
const Padded* FindPadded(const Symbols& symbols);

// The tensors that it is made of. Symbols of one form give the same types.
std::vector<Value*> PartsOf(Symbol& symbol);

// Gives `symbol` a form that can hold `other` too, as a loop or a branch needs,
// and says whether that changed it. Values from the id `first_inner` on belong
// to a region, so those of `other` are not used.
absl::StatusOr<bool> Generalize(Symbol& symbol, const Symbol& other,
                                int first_inner);

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_SYMBOL_H_
