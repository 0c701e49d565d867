#ifndef TROUPE_RUNTIME_MESSAGING_TRANSFER_LIMITS_H_
#define TROUPE_RUNTIME_MESSAGING_TRANSFER_LIMITS_H_

#include <cstdint>

namespace troupe {

// The sizes at which the transports between processes change their ways.
struct TransferLimits {
  // A larger tensor follows its message in chunks, straight from and into
  // tensor memory, once the receiver has made room for it.
  int64_t inline_bytes = int64_t{32} << 10;
  int64_t actor_chunk_bytes = int64_t{256} << 10;
  int actor_credits = 8;  // Chunks on their way to one host at a time.
  int64_t mpi_chunk_bytes = int64_t{256} << 20;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_MESSAGING_TRANSFER_LIMITS_H_
