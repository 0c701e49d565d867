#ifndef TROUPE_RUNTIME_DEVICE_ALLOCATOR_H_
#define TROUPE_RUNTIME_DEVICE_ALLOCATOR_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "runtime/core/tensor.h"

namespace troupe {

// A device's memory: aligned blocks, pooled by size so that a warm step does
// not call malloc. Thread-safe. Tensors may outlive their allocator.
class Allocator {
 public:
  class Account;

  // Past `limit_bytes` in use, allocation fails with RESOURCE_EXHAUSTED. Zero
  // means `share_bytes`, or failing that all that the process may use.
  explicit Allocator(int64_t limit_bytes = 0, int64_t share_bytes = 0);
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
  int64_t limit() const;
  bool has_own_limit() const;  // Whether it was given `limit_bytes`.

  // Stops counting a result that leaves for the caller, if nobody else has it.
  static void Disown(const Tensor& tensor);

  // These serve string_memory.h. Whether an allocator made the tensor's buffer.
  static bool Counts(const Tensor& tensor);
  // Counts `bytes` more, or fewer, against the limit of that allocator, until
  // the buffer goes. False if they do not fit. Only one thread at a time may
  // charge a buffer.
  static bool Charge(const Tensor& tensor, int64_t bytes);
  // The most that Charge would now accept.
  static int64_t RoomBeside(const Tensor& tensor);

  // Returns idle blocks to the system, all but the given part of each size.
  void Trim(double part_to_keep = 0);

 private:
  class Pool;
  Pool* pool_;  // Frees itself once this object and all its blocks are gone.
};

// What one run holds of an allocator that has its own limit. Thread-safe.
class Allocator::Account {
 public:
  // While one exists, what its thread allocates is entered in the account,
  // which may be null.
  class Scope {
   public:
    explicit Scope(Account* account);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Account* const outer_;
  };

  explicit Account(Allocator& allocator);  // It must outlive the account.
  virtual ~Account();
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;

  // Enters a tensor that a transport has allocated for the run.
  void Enter(const Tensor& tensor);

  int64_t held() const { return held_; }
  // The most that it has held, or would have but for the limit.
  int64_t most_wanted() const { return most_wanted_; }

 private:
  friend class Pool;

  // Called on the run's thread when the limit refuses it. True: try again.
  virtual bool WaitForRoom() = 0;

  Pool& pool_;
  const uint64_t id_;
  std::atomic<int64_t> held_{0};  // These two change under the pool's lock.
  std::atomic<int64_t> most_wanted_{0};
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DEVICE_ALLOCATOR_H_
