// The variant that maps tensors to tensors. Its keys are kept in order.
#ifndef TROUPE_RUNTIME_KERNELS_COMMON_TENSOR_MAP_H_
#define TROUPE_RUNTIME_KERNELS_COMMON_TENSOR_MAP_H_

#include <cstdint>
#include <optional>

#include "runtime/core/status.h"
#include "runtime/core/variant.h"

namespace troupe {

// The functions below need a variant that has passed this.
absl::Status ExpectMap(const Variant* variant);

// The position of `key` among the map's items. Keys are equal if their types,
// shapes and bytes are.
std::optional<int64_t> FindMapEntry(const Variant& map, const Tensor& key);

// The item for `key`, which has no value yet if the key is new.
Tensor& MapEntry(Variant& map, const Tensor& key);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_COMMON_TENSOR_MAP_H_
