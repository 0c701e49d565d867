#ifndef TROUPE_RUNTIME_DEVICE_DERIVED_H_
#define TROUPE_RUNTIME_DEVICE_DERIVED_H_

#include <atomic>
#include <cstdint>
#include <forward_list>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/core/mutex.h"
#include "runtime/core/tensor.h"

namespace troupe {

// What a node has worked out from one value of its weights, such as those
// weights packed for a product. All runs share it, and it goes when the weights
// change. Entries are only ever added, so finding one takes no lock.
// Thread-safe.
class Derived {
 public:
  // The tensor that is called `what` and laid out as `layout` says. If there is
  // none, one caller runs `make` and the others wait. It lasts as long as this
  // object does, and must not be changed.
  absl::StatusOr<const Tensor*> Get(
      absl::string_view what, absl::Span<const int64_t> layout,
      absl::FunctionRef<absl::StatusOr<Tensor>()> make);

 private:
  struct Entry {
    std::string what;
    std::vector<int64_t> layout;
    Tensor value;
    const Entry* older;
  };

  const Tensor* Find(absl::string_view what,
                     absl::Span<const int64_t> layout) const;

  std::atomic<const Entry*> newest_{nullptr};
  Mutex mutex_;
  std::forward_list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_DERIVED_H_
