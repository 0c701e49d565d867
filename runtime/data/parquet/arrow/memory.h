#ifndef TROUPE_RUNTIME_DATA_PARQUET_ARROW_MEMORY_H_
#define TROUPE_RUNTIME_DATA_PARQUET_ARROW_MEMORY_H_

#include <arrow/memory_pool.h>

namespace troupe::arrow_codec {

// Where all of the module's buffers come from: plain malloc. Arrow's default
// pool keeps large arenas. Its system pool uses glibc's posix_memalign, which
// fragments the heap until it is several times what is in use.
arrow::MemoryPool* Memory();

}  // namespace troupe::arrow_codec

#endif  // TROUPE_RUNTIME_DATA_PARQUET_ARROW_MEMORY_H_
