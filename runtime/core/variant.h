#ifndef TROUPE_RUNTIME_CORE_VARIANT_H_
#define TROUPE_RUNTIME_CORE_VARIANT_H_

#include <cstdint>
#include <vector>

#include "runtime/core/tensor.h"

namespace troupe {

// The element of a variant tensor. It is a value: change one only when both the
// tensor and the pointer have a sole owner, and copy it otherwise.
struct Variant {
  enum class Kind : uint8_t { kList, kOptional };

  Kind kind = Kind::kList;
  // A list's elements (those never set have no value), or an optional's
  // components.
  std::vector<Tensor> items;
  // The levels of variants that kernels have put within this one.
  int depth = 0;

  bool present = false;  // Whether an optional holds a value.

  DType element_dtype = DType::kInvalid;  // This and below: lists only.
  PartialShape element_shape;
  int64_t max_items = -1;  // Negative: no limit.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_VARIANT_H_
