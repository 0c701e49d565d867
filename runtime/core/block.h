#ifndef TROUPE_RUNTIME_CORE_BLOCK_H_
#define TROUPE_RUNTIME_CORE_BLOCK_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "runtime/core/buffer.h"

namespace troupe {

// A buffer whose elements follow it in the same allocation.
struct alignas(kBufferAlignment) Block : Buffer {
  // Null if the system has no memory. The block deletes itself when released,
  // unless `release` is replaced.
  static Block* New(int64_t capacity);
  static void Delete(Block* block);
  static void DestroyAndDelete(Buffer* block);

  void* data() { return this + 1; }

  void ConstructElements(DType element_type, int64_t element_count) {
    dtype = element_type;
    count = element_count;
    if (!IsPlain(dtype)) ConstructObjects();
  }
  void DestroyElements() {
    if (!IsPlain(dtype)) DestroyObjects();
  }
  void ConstructObjects();
  void DestroyObjects();

  DType dtype = DType::kInvalid;
  int16_t size_class = 0;
  std::atomic<bool> characters_are_counted{false};  // See CountStrings.
  int64_t count = 0;
  int64_t charged = 0;  // What Allocator::Charge has added.
  void* pool = nullptr;
  union {
    Block* next_idle = nullptr;  // While the pool keeps it.
    uint64_t account;            // While it is in use. Zero for none.
  };
  void* memory = nullptr;  // From malloc; the block lies within it.
};

static_assert(sizeof(Block) == kBufferAlignment);

// The bytes that `count` elements need, or -1 if there can be no such tensor.
int64_t TensorBytes(DType dtype, size_t rank, int64_t count);

// The error for a type and shape that TensorBytes refused.
absl::Status WhyNoTensor(DType dtype, absl::Span<const int64_t> shape);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_BLOCK_H_
