#ifndef TROUPE_RUNTIME_DEVICE_ALLOCATOR_H_
#define TROUPE_RUNTIME_DEVICE_ALLOCATOR_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"

namespace troupe {

// A device's memory: aligned blocks, pooled by size so that a warm step does
// not call malloc. Thread-safe. Tensors may outlive their allocator.
class Allocator {
 public:
  // Past `limit_bytes` in use, allocation fails with RESOURCE_EXHAUSTED. Zero
  // means the machine's physical memory.
  explicit Allocator(int64_t limit_bytes = 0);
  ~Allocator();
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  // Plain elements are left uninitialised; strings start empty, resources and
  // variants null. A negative or overflowing shape is INVALID_ARGUMENT.
  absl::StatusOr<Tensor> Allocate(DType dtype, absl::Span<const int64_t> shape);
  absl::Status AllocateInto(Tensor& tensor, DType dtype,
                            absl::Span<const int64_t> shape);

  // A tensor with the same elements in memory of its own.
  absl::StatusOr<Tensor> Copy(const Tensor& tensor);

  int64_t bytes_in_use() const;

  // These serve string_memory.h. Whether an allocator made the tensor's buffer.
  static bool Counts(const Tensor& tensor);
  // Counts `bytes` more, or fewer, against the limit of that allocator, until
  // the buffer goes. False if they do not fit. Only one thread at a time may
  // charge a buffer.
  static bool Charge(const Tensor& tensor, int64_t bytes);
  // The most that Charge would now accept.
  static int64_t RoomBeside(const Tensor& tensor);

  // Returns idle blocks to the system.
  void Trim();

 private:
  class Pool;
  Pool* pool_;  // Frees itself once this object and all its blocks are gone.
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_ALLOCATOR_H_
