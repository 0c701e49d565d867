// What tensor lists and tensor arrays have in common: they cut tensors into
// items and join items into tensors.
#ifndef TROUPE_RUNTIME_KERNELS_STATE_ITEMS_H_
#define TROUPE_RUNTIME_KERNELS_STATE_ITEMS_H_

#include <cstdint>
#include <vector>

#include "runtime/device/kernel.h"

namespace troupe {

// The table of items is not in the device's memory, so it has a limit of its
// own.
inline constexpr int64_t kMaxItems = int64_t{1} << 22;

// INVALID_ARGUMENT if `count` is negative, RESOURCE_EXHAUSTED past the limit.
absl::Status CheckItemCount(int64_t count);

absl::Status CheckItemIndex(int64_t index, size_t count);
absl::Status CheckItemType(DType held, DType used);
absl::Status CheckItemShape(const PartialShape& expected, const Shape& shape);

// Call this for what goes into `holder`. It fails past kMaxNesting.
absl::Status NoteDepth(const Tensor& item, Variant& holder);

// Adds what `other` knows to `shape`. A contradiction is INVALID_ARGUMENT.
absl::Status Refine(PartialShape& shape, const PartialShape& other);
PartialShape WithoutFirstAxis(const PartialShape& shape);

// The value of an item that was never set. Its shape must be fully known.
absl::StatusOr<Tensor> ZeroItem(const KernelContext& context, DType dtype,
                                const PartialShape& shape);

// Parts of input `index`: one for each row, or for each run of rows.
absl::StatusOr<std::vector<Tensor>> UnstackInput(KernelContext& context,
                                                 int index);
absl::StatusOr<std::vector<Tensor>> SplitInput(KernelContext& context,
                                               int index,
                                               const Tensor& lengths);

// Sets output 0 to the items, of its dtype, along a new first axis. They must
// fit `item_shape` and each other; those without a value are zeros.
absl::Status StackItems(KernelContext& context, absl::Span<const Tensor> items,
                        PartialShape item_shape);

// Sets output 0 to the items, of its dtype, joined along their first axis, and
// output 1 to their lengths. `row_shape` is their shape without that axis. Item
// i, if it has no value, is `unset_lengths[i]` rows of zeros.
absl::Status ConcatItems(KernelContext& context, absl::Span<const Tensor> items,
                         PartialShape row_shape,
                         absl::Span<const int64_t> unset_lengths = {});

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_STATE_ITEMS_H_
