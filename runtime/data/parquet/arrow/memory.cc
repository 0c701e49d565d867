#include "runtime/data/parquet/arrow/memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>

namespace troupe::arrow_codec {
namespace {

// Just before each buffer lies the address that malloc gave. It counts nothing.
class MallocPool final : public arrow::MemoryPool {
 public:
  arrow::Status Allocate(int64_t size, int64_t alignment,
                         uint8_t** buffer) override {
    size_t room = static_cast<size_t>(size) + alignment;
    void* const block = size < 0 ? nullptr : std::malloc(sizeof(void*) + room);
    if (block == nullptr)
      return arrow::Status::OutOfMemory("cannot allocate ", size, " bytes");
    void* start = static_cast<void**>(block) + 1;
    std::align(alignment, size, start, room);
    static_cast<void**>(start)[-1] = block;
    *buffer = static_cast<uint8_t*>(start);
    return arrow::Status::OK();
  }

  arrow::Status Reallocate(int64_t old_size, int64_t size, int64_t alignment,
                           uint8_t** buffer) override {
    uint8_t* const old = *buffer;
    ARROW_RETURN_NOT_OK(Allocate(size, alignment, buffer));
    std::memcpy(*buffer, old, std::min(old_size, size));
    Free(old, old_size, alignment);
    return arrow::Status::OK();
  }

  void Free(uint8_t* buffer, int64_t /*size*/, int64_t /*alignment*/) override {
    std::free(reinterpret_cast<void**>(buffer)[-1]);
  }

  int64_t bytes_allocated() const override { return 0; }
  int64_t total_bytes_allocated() const override { return 0; }
  int64_t num_allocations() const override { return 0; }
  std::string backend_name() const override { return "malloc"; }
};

}  // namespace

arrow::MemoryPool* Memory() {
  // Never destroyed, since threads may still be reading when a process exits.
  static auto* const pool = new MallocPool;
  return pool;
}

}  // namespace troupe::arrow_codec
