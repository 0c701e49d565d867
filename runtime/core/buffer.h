#ifndef TROUPE_RUNTIME_CORE_BUFFER_H_
#define TROUPE_RUNTIME_CORE_BUFFER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "runtime/core/dtype.h"

namespace troupe {

inline constexpr size_t kBufferAlignment = 64;

// The counted memory behind tensors.
struct Buffer {
  void Ref() { references.fetch_add(1, std::memory_order_relaxed); }
  void Unref() {
    // A sole owner has nobody to race with, and skips the locked instruction.
    if (HasOneOwner() ||
        references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      release(this);
    }
  }
  bool HasOneOwner() const {
    return references.load(std::memory_order_acquire) == 1;
  }

  std::atomic<int32_t> references{1};
  // The memory is somebody else's, so kernels neither write to it nor keep it.
  bool borrowed = false;
  // A reference variable overwrites this memory whoever else holds it, so a
  // value that must stay as it is (fetched, sent, stored) is copied first.
  bool aliased = false;
  // The host cannot read the memory; see runtime/device/device.h.
  bool is_on_device = false;
  void (*release)(Buffer*) = nullptr;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_BUFFER_H_
