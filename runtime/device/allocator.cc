#include "runtime/device/allocator.h"

#include <sanitizer/asan_interface.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <new>

#include "runtime/core/block.h"
#include "runtime/core/mutex.h"
#include "runtime/core/status.h"
#include "runtime/device/string_memory.h"

namespace troupe {
namespace {

// Four size classes to each doubling, so a block wastes at most a fifth.
constexpr int kNumSizeClasses = 4 * 64;

int SizeClassOf(size_t bytes) {
  if (bytes <= kBufferAlignment) return 0;
  const int shift = static_cast<int>(std::bit_width(bytes - 1)) - 3;
  return 4 * shift + static_cast<int>(((bytes - 1) >> shift) & 3);
}

int64_t CapacityOf(int size_class) {
  if (size_class == 0) return kBufferAlignment;
  return int64_t{5 + size_class % 4} << (size_class / 4);
}

}  // namespace

class Allocator::Pool {
 public:
  explicit Pool(int64_t limit) : limit_(limit) {}

  // Null if the limit or the system refuses.
  Block* Take(size_t bytes) {
    if (bytes > static_cast<size_t>(limit_)) return nullptr;
    const int size_class = SizeClassOf(bytes);
    const int64_t capacity = CapacityOf(size_class);
    bool crowded = false;
    {
      std::lock_guard lock(lock_);
      if (in_use_ + capacity > limit_) return nullptr;
      in_use_ += capacity;
      if (Block* block = idle_[size_class]) {
        idle_[size_class] = block->next_idle;
        idle_bytes_ -= capacity;
        block->references.store(1, std::memory_order_relaxed);
        block->aliased = false;
        return block;
      }
      // Steps of ever-changing shapes must not pile up idle blocks.
      peak_ = std::max(peak_, in_use_);
      crowded =
          idle_bytes_ > std::min(3 * peak_ + kIdleAllowance, limit_ - in_use_);
    }
    if (crowded) Trim();
    Block* block = Block::New(capacity);
    if (block == nullptr) {
      std::lock_guard lock(lock_);
      in_use_ -= capacity;
      return nullptr;
    }
    block->pool = this;
    block->size_class = static_cast<int16_t>(size_class);
    block->release = &Give;
    return block;
  }

  // Null if the tensor's buffer is from no pool.
  static Pool* Of(const Tensor& tensor) {
    if (!tensor.has_value() || tensor.buffer()->release != &Give)
      return nullptr;
    return static_cast<Pool*>(static_cast<Block*>(tensor.buffer())->pool);
  }

  bool Charge(Block& block, int64_t bytes) {
    bool crowded = false;
    {
      std::lock_guard lock(lock_);
      if (bytes > limit_ - in_use_) return false;
      in_use_ += bytes;
      crowded = idle_bytes_ > limit_ - in_use_;
    }
    block.charged += bytes;
    if (crowded) Trim();
    return true;
  }

  void Trim() {
    std::array<Block*, kNumSizeClasses> idle{};
    {
      std::lock_guard lock(lock_);
      idle.swap(idle_);
      idle_bytes_ = 0;
    }
    for (Block* block : idle) {
      while (block != nullptr)
        Block::Delete(std::exchange(block, block->next_idle));
    }
  }

  void Orphan() {
    {
      std::lock_guard lock(lock_);
      orphaned_ = true;
      ++in_use_;  // Holds the pool while it is trimmed.
    }
    Trim();
    ReleaseOrphaned(1);
  }

  int64_t in_use() {
    std::lock_guard lock(lock_);
    return in_use_;
  }
  int64_t limit() const { return limit_; }

 private:
  static constexpr int64_t kIdleAllowance = int64_t{64} << 20;

  static void Give(Buffer* buffer) {
    auto* block = static_cast<Block*>(buffer);
    block->DestroyElements();
    auto* pool = static_cast<Pool*>(block->pool);
    const int64_t capacity = CapacityOf(block->size_class);
    const int64_t counted = capacity + std::exchange(block->charged, 0);
    ASAN_POISON_MEMORY_REGION(block->data(), capacity);
    {
      std::lock_guard lock(pool->lock_);
      if (!pool->orphaned_) {
        pool->in_use_ -= counted;
        pool->idle_bytes_ += capacity;
        block->next_idle = std::exchange(pool->idle_[block->size_class], block);
        return;
      }
    }
    Block::Delete(block);
    pool->ReleaseOrphaned(counted);
  }

  void ReleaseOrphaned(int64_t bytes) {
    lock_.lock();
    const bool last = (in_use_ -= bytes) == 0;
    lock_.unlock();
    if (last) delete this;
  }

  const int64_t limit_;
  SpinLock lock_;  // Guards all below.
  bool orphaned_ = false;
  int64_t in_use_ = 0;
  int64_t peak_ = 0;
  int64_t idle_bytes_ = 0;
  std::array<Block*, kNumSizeClasses> idle_{};
};

Allocator::Allocator(int64_t limit_bytes)
    : pool_(new Pool(limit_bytes > 0
                         ? limit_bytes
                         : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))) {}

Allocator::~Allocator() { pool_->Orphan(); }

absl::Status Allocator::AllocateInto(Tensor& tensor, DType dtype,
                                     absl::Span<const int64_t> shape) {
  const int64_t count = NumElements(shape);
  const int64_t bytes = TensorBytes(dtype, shape.size(), count);
  if (bytes < 0) return WhyNoTensor(dtype, shape);
  Block* block = pool_->Take(bytes);
  if (block == nullptr) {
    return ResourceExhausted(
        "out of memory for a ", dtype, " tensor of shape ", shape, ": ",
        pool_->in_use(), " bytes are in use and the limit is ", pool_->limit(),
        "; use smaller tensors or raise the memory limit");
  }
  // Or else the pool would hide overruns and stale reads from AddressSanitizer.
  ASAN_POISON_MEMORY_REGION(block->data(), CapacityOf(block->size_class));
  ASAN_UNPOISON_MEMORY_REGION(block->data(), bytes);
  block->ConstructElements(dtype, count);
  tensor.Adopt(block, block->data(), dtype, shape, count);
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Allocator::Allocate(DType dtype,
                                           absl::Span<const int64_t> shape) {
  Tensor tensor;
  TROUPE_RETURN_IF_ERROR(AllocateInto(tensor, dtype, shape));
  return tensor;
}

absl::StatusOr<Tensor> Allocator::Copy(const Tensor& tensor) {
  TROUPE_ASSIGN_OR_RETURN(Tensor copy,
                          Allocate(tensor.dtype(), tensor.shape()));
  TROUPE_RETURN_IF_ERROR(CopyRange(tensor, 0, copy, 0, tensor.size()));
  return copy;
}

int64_t Allocator::bytes_in_use() const { return pool_->in_use(); }

bool Allocator::Counts(const Tensor& tensor) {
  return Pool::Of(tensor) != nullptr;
}

bool Allocator::Charge(const Tensor& tensor, int64_t bytes) {
  Pool* pool = Pool::Of(tensor);
  return pool == nullptr || bytes == 0 ||
         pool->Charge(static_cast<Block&>(*tensor.buffer()), bytes);
}

int64_t Allocator::RoomBeside(const Tensor& tensor) {
  Pool* pool = Pool::Of(tensor);
  return pool == nullptr ? std::numeric_limits<int64_t>::max()
                         : pool->limit() - pool->in_use();
}

void Allocator::Trim() { pool_->Trim(); }

}  // namespace troupe
