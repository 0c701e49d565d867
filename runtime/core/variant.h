#ifndef TROUPE_RUNTIME_CORE_VARIANT_H_
#define TROUPE_RUNTIME_CORE_VARIANT_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "runtime/core/tensor.h"

namespace troupe {

// Freeing, adding and zeroing what is nested all recurse. So this many lists
// and optionals may lie within each other, and so may this many resources.
inline constexpr int kMaxNesting = 256;

// Whether elements of the type may own lists, optionals or resources. A part of
// such a tensor must be a copy: a view would own the rest of it unseen.
constexpr bool CanOwnObjects(DType dtype) {
  return dtype == DType::kResource || dtype == DType::kVariant;
}

// The element of a variant tensor. It is a value: change one only when both the
// tensor and the pointer have a sole owner, and copy it otherwise.
struct Variant {
  // The numbers cross between workers.
  enum class Kind : uint8_t {
    kList,
    kOptional,
    kRagged,     // The one item is its values, and the layout its row splits.
    kMap,        // The items are its values, and the layout their keys.
    kTensor,     // The one item is a part of a serialized sparse tensor.
    kComposite,  // The items are its components, and the layout its class.
    kCsrMatrix,  // The one item is its values, and the layout their places.
  };

  // Call this when the items of `other` become items of this one.
  void NoteItemsOf(const Variant& other) {
    depth = std::max(depth, other.depth);
    may_hold_handles |= other.may_hold_handles;
  }

  Kind kind = Kind::kList;
  // A list's elements (those never set have no value), or an optional's
  // components.
  std::vector<Tensor> items;
  // The levels of variants that kernels have put within this one.
  int depth = 0;
  // Whether a resource's handle has been put at any of those levels.
  bool may_hold_handles = false;

  bool present = false;  // Whether an optional holds a value.

  DType element_dtype = DType::kInvalid;  // This and below: lists only.
  PartialShape element_shape;
  int64_t max_items = -1;  // Negative: no limit.

  // What says where the items belong, and so is neither added nor zeroed. Lists
  // and optionals have none, and it holds no variants or resources.
  std::vector<Tensor> layout;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_VARIANT_H_
