#include "runtime/core/block.h"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>

#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;
constexpr int64_t kMaxTensorBytes = int64_t{1} << 46;

}  // namespace

Block* Block::New(int64_t capacity) {
  const size_t bytes = sizeof(Block) + capacity;
  const bool huge = bytes >= 2 * kHugePageBytes;
  // Aligned by hand: glibc's posix_memalign may not reuse the memory that it
  // has freed for a block of the same size, which fragments the heap.
  const size_t alignment = huge ? kHugePageBytes : kBufferAlignment;
  size_t room = bytes + alignment;
  void* const memory = std::malloc(room);
  if (memory == nullptr) return nullptr;
  void* start = memory;
  std::align(alignment, bytes, start, room);
  if (huge) madvise(start, bytes, MADV_HUGEPAGE);
  auto* block = new (start) Block;
  block->memory = memory;
  block->release = &DestroyAndDelete;
  return block;
}

void Block::Delete(Block* block) { std::free(block->memory); }

void Block::DestroyAndDelete(Buffer* block) {
  static_cast<Block*>(block)->DestroyElements();
  Delete(static_cast<Block*>(block));
}

void Block::ConstructObjects() {
  if (dtype == DType::kString) {
    characters_are_counted.store(false, std::memory_order_relaxed);
    std::uninitialized_value_construct_n(static_cast<std::string*>(data()),
                                         count);
  } else if (dtype == DType::kResource) {
    std::uninitialized_value_construct_n(static_cast<ResourcePtr*>(data()),
                                         count);
  } else {
    std::uninitialized_value_construct_n(static_cast<VariantPtr*>(data()),
                                         count);
  }
}

void Block::DestroyObjects() {
  if (dtype == DType::kString) {
    std::destroy_n(static_cast<std::string*>(data()), count);
  } else if (dtype == DType::kResource) {
    std::destroy_n(static_cast<ResourcePtr*>(data()), count);
  } else {
    std::destroy_n(static_cast<VariantPtr*>(data()), count);
  }
}

int64_t TensorBytes(DType dtype, size_t rank, int64_t count) {
  const auto size = static_cast<int64_t>(ElementSize(dtype));
  if (size == 0 || count < 0 || count > kMaxTensorBytes || rank > kMaxRank ||
      count * size > kMaxTensorBytes) {
    return -1;
  }
  return count * size;
}

absl::Status WhyNoTensor(DType dtype, absl::Span<const int64_t> shape) {
  if (ElementSize(dtype) == 0)
    return Unimplemented("tensors of ", dtype, " are not supported");
  if (shape.size() > kMaxRank) {
    return InvalidArgument("a tensor cannot have ", shape.size(),
                           " dimensions; the limit is ", kMaxRank);
  }
  if (NumElements(shape) < 0) {
    return InvalidArgument("shape ", shape,
                           " has a negative dimension or too many elements");
  }
  return ResourceExhausted("a ", dtype, " tensor of shape ", shape,
                           " is larger than any memory");
}

}  // namespace troupe
