#include "runtime/device/derived.h"

#include <utility>

#include "runtime/core/status.h"

namespace troupe {

const Tensor* Derived::Find(absl::string_view what,
                            absl::Span<const int64_t> layout) const {
  for (const Entry* entry = newest_.load(std::memory_order_acquire);
       entry != nullptr; entry = entry->older) {
    if (entry->what == what && layout == entry->layout) return &entry->value;
  }
  return nullptr;
}

absl::StatusOr<const Tensor*> Derived::Get(
    absl::string_view what, absl::Span<const int64_t> layout,
    absl::FunctionRef<absl::StatusOr<Tensor>()> make) {
  if (const Tensor* found = Find(what, layout)) return found;
  const LockGuard lock(mutex_);
  if (const Tensor* found = Find(what, layout)) return found;
  TROUPE_ASSIGN_OR_RETURN(Tensor value, make());
  entries_.push_front({std::string(what),
                       {layout.begin(), layout.end()},
                       std::move(value),
                       newest_.load()});
  newest_.store(&entries_.front(), std::memory_order_release);
  return &entries_.front().value;
}

}  // namespace troupe
