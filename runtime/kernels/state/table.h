#ifndef TROUPE_RUNTIME_KERNELS_STATE_TABLE_H_
#define TROUPE_RUNTIME_KERNELS_STATE_TABLE_H_

#include <cstdint>

#include "runtime/device/kernel.h"
#include "runtime/kernels/state/holder.h"
#include "runtime/kernels/state/movable_state.h"

namespace troupe {

// What the LookupTable ops ask of any kind of table. Thread-safe, and look-ups
// run at once.
class Table : public Holder, public MovableState {
 public:
  static constexpr char kKind[] = "lookup table";

  using Holder::Holder;

  virtual absl::StatusOr<int64_t> size() const = 0;

  // Sets output 0. `fallback` is one value, or one for each key.
  virtual absl::Status Find(KernelContext& context, const Tensor& keys,
                            const Tensor& fallback) const = 0;

  // Sets outputs 0 and 1 to the keys and values that Import takes.
  virtual absl::Status Export(KernelContext& context) const = 0;
  virtual absl::Status Import(const KernelContext& context, const Tensor& keys,
                              const Tensor& values) = 0;

  // For mutable tables only.
  virtual absl::Status Insert(const KernelContext& context, const Tensor& keys,
                              const Tensor& values) = 0;
  virtual absl::Status Remove(const KernelContext& context,
                              const Tensor& keys) = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_STATE_TABLE_H_
