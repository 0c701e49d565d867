#include "runtime/device/allocator.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <limits>
#include <new>

#include "absl/container/flat_hash_map.h"
#include "runtime/core/block.h"
#include "runtime/core/mutex.h"
#include "runtime/core/status.h"
#include "runtime/device/machine.h"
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

// Or else malloc would keep the pages for the thread that allocated them.
void ReturnToSystem(Block* block) {
  constexpr int64_t kLeastBytes = 64 << 10;
  const int64_t capacity = CapacityOf(block->size_class);
  if (capacity >= kLeastBytes) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    void* start = block->data();
    auto room = static_cast<size_t>(capacity);
    if (std::align(page, page, start, room) != nullptr)
      madvise(start, room / page * page, MADV_DONTNEED);
  }
  Block::Delete(block);
}

// Of the innermost Account::Scope. Kernels allocate in too many ways for it to
// be passed along.
thread_local Allocator::Account* account_in_scope = nullptr;

}  // namespace

class Allocator::Pool {
 public:
  Pool(int64_t limit, int64_t share)
      : has_own_limit_(limit > 0),
        limit_(limit > 0   ? limit
               : share > 0 ? share
                           : AvailableMemory()) {}

  // Null if the limit or the system refuses.
  Block* Take(size_t bytes) {
    const int size_class = SizeClassOf(bytes);
    const int64_t capacity = CapacityOf(size_class);
    Account* const account = AccountInScope();
    const uint64_t id = account != nullptr ? account->id_ : 0;
    bool crowded = false;
    {
      const LockGuard lock(lock_);
      if (!Count(capacity, id)) return nullptr;
      if (Block* block = idle_[size_class]) {
        idle_[size_class] = block->next_idle;
        idle_bytes_ -= capacity;
        block->references.store(1, std::memory_order_relaxed);
        block->aliased = false;
        block->account = id;
        return block;
      }
      // Steps of ever-changing shapes must not pile up idle blocks.
      peak_ = std::max(peak_, in_use_);
      crowded =
          idle_bytes_ > std::min(3 * peak_ + kIdleAllowance, limit_ - in_use_);
    }
    if (crowded) Trim(0);
    Block* block = Block::New(capacity);
    if (block == nullptr) {
      const LockGuard lock(lock_);
      Uncount(capacity, id);
      return nullptr;
    }
    block->account = id;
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
      const LockGuard lock(lock_);
      if (!Count(bytes, block.account)) return false;
      crowded = idle_bytes_ > limit_ - in_use_;
    }
    block.charged += bytes;
    if (crowded) Trim(0);
    return true;
  }

  void Disown(Block& block) {
    block.release = &Block::DestroyAndDelete;
    const LockGuard lock(lock_);
    Uncount(CapacityOf(block.size_class) + block.charged, block.account);
  }

  uint64_t Open(Account& account) {
    const LockGuard lock(lock_);
    accounts_[++last_account_] = &account;
    return last_account_;
  }
  void Close(const Account& account) {
    const LockGuard lock(lock_);
    accounts_.erase(account.id_);
  }
  void Enter(Block& block, Account& account) {
    const LockGuard lock(lock_);
    if (block.account != 0) return;
    block.account = account.id_;
    account.held_ += CapacityOf(block.size_class) + block.charged;
    account.most_wanted_ = std::max(account.most_wanted(), account.held());
  }

  void Trim(double part_to_keep) {
    std::array<Block*, kNumSizeClasses> surplus{};
    {
      const LockGuard lock(lock_);
      surplus.swap(idle_);
      idle_bytes_ = 0;
      for (int size = 0; part_to_keep > 0 && size < kNumSizeClasses; ++size) {
        // The first block is kept, and then that part of the others.
        double owed = 1;
        for (Block** link = &surplus[size]; *link != nullptr;
             owed += part_to_keep) {
          if (owed < 1) {
            link = &(*link)->next_idle;
            continue;
          }
          Block* const kept = std::exchange(*link, (*link)->next_idle);
          kept->next_idle = std::exchange(idle_[size], kept);
          idle_bytes_ += CapacityOf(size);
          owed -= 1;
        }
      }
    }
    for (Block* block : surplus) {
      while (block != nullptr) {
        Block* const next = block->next_idle;
        (part_to_keep > 0 ? ReturnToSystem : Block::Delete)(block);
        block = next;
      }
    }
  }

  void Orphan() {
    {
      const LockGuard lock(lock_);
      orphaned_ = true;
      ++in_use_;  // Holds the pool while it is trimmed.
    }
    Trim(0);
    ReleaseOrphaned(1);
  }

  int64_t in_use() {
    const LockGuard lock(lock_);
    return in_use_;
  }
  int64_t limit() const { return limit_; }
  bool has_own_limit() const { return has_own_limit_; }

 private:
  static constexpr int64_t kIdleAllowance = int64_t{64} << 20;

  Account* AccountInScope() const {
    Account* const account = has_own_limit_ ? account_in_scope : nullptr;
    return account != nullptr && &account->pool_ == this ? account : nullptr;
  }

  // Null for zero, and for an account that has been closed.
  Account* FindAccount(uint64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    const auto found = id != 0 ? accounts_.find(id) : accounts_.end();
    return found != accounts_.end() ? found->second : nullptr;
  }

  // False if the bytes do not fit. It may let go of the lock meanwhile.
  bool Count(int64_t bytes, uint64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    if (id != 0 || bytes > limit_ - in_use_) [[unlikely]]
      return CountSlowly(bytes, id);
    in_use_ += bytes;
    return true;
  }
  bool CountSlowly(int64_t bytes, uint64_t id)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    Account* const account = FindAccount(id);
    if (account != nullptr)
      account->most_wanted_ =
          std::max(account->most_wanted(), account->held() + bytes);
    while (bytes > limit_ - in_use_) {
      if (account == nullptr || account != AccountInScope()) return false;
      lock_.unlock();
      const bool may_fit = account->WaitForRoom();
      lock_.lock();
      if (!may_fit && bytes > limit_ - in_use_) return false;
    }
    in_use_ += bytes;
    if (account != nullptr) account->held_ += bytes;
    return true;
  }
  void Uncount(int64_t bytes, uint64_t id)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    in_use_ -= bytes;
    if (id == 0) [[likely]]
      return;
    if (Account* account = FindAccount(id)) account->held_ -= bytes;
  }

  static void Give(Buffer* buffer) {
    auto* block = static_cast<Block*>(buffer);
    block->DestroyElements();
    auto* pool = static_cast<Pool*>(block->pool);
    const int64_t capacity = CapacityOf(block->size_class);
    const int64_t counted = capacity + std::exchange(block->charged, 0);
    ASAN_POISON_MEMORY_REGION(block->data(), capacity);
    {
      const LockGuard lock(pool->lock_);
      if (!pool->orphaned_) {
        pool->Uncount(counted, block->account);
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

  const bool has_own_limit_;
  const int64_t limit_;
  SpinLock lock_;
  bool orphaned_ ABSL_GUARDED_BY(lock_) = false;
  int64_t in_use_ ABSL_GUARDED_BY(lock_) = 0;
  int64_t peak_ ABSL_GUARDED_BY(lock_) = 0;
  int64_t idle_bytes_ ABSL_GUARDED_BY(lock_) = 0;
  std::array<Block*, kNumSizeClasses> idle_ ABSL_GUARDED_BY(lock_) = {};
  uint64_t last_account_ ABSL_GUARDED_BY(lock_) = 0;
  absl::flat_hash_map<uint64_t, Account*> accounts_ ABSL_GUARDED_BY(lock_);
};

Allocator::Allocator(int64_t limit_bytes, int64_t share_bytes)
    : pool_(new Pool(limit_bytes, share_bytes)) {}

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

int64_t Allocator::limit() const { return pool_->limit(); }

bool Allocator::has_own_limit() const { return pool_->has_own_limit(); }

void Allocator::Disown(const Tensor& tensor) {
  Pool* pool = Pool::Of(tensor);
  if (pool != nullptr && tensor.IsSoleOwner())
    pool->Disown(static_cast<Block&>(*tensor.buffer()));
}

void Allocator::Trim(double part_to_keep) { pool_->Trim(part_to_keep); }

Allocator::Account::Scope::Scope(Account* account)
    : outer_(std::exchange(account_in_scope, account)) {}

Allocator::Account::Scope::~Scope() { account_in_scope = outer_; }

Allocator::Account::Account(Allocator& allocator)
    : pool_(*allocator.pool_), id_(pool_.Open(*this)) {}

Allocator::Account::~Account() { pool_.Close(*this); }

void Allocator::Account::Enter(const Tensor& tensor) {
  if (Pool::Of(tensor) == &pool_)
    pool_.Enter(static_cast<Block&>(*tensor.buffer()), *this);
}

}  // namespace troupe
