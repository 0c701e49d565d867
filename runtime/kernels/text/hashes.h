// A trained model depends on the exact hash values, so each function here is
// the one that TensorFlow uses.
#ifndef TROUPE_RUNTIME_KERNELS_TEXT_HASHES_H_
#define TROUPE_RUNTIME_KERNELS_TEXT_HASHES_H_

#include <cstdint>
#include <utility>

#include "absl/strings/string_view.h"

namespace troupe {

uint64_t FarmHash64(absl::string_view text);
// The low half, and the high one.
std::pair<uint64_t, uint64_t> FarmHash128(absl::string_view text);
uint64_t MurmurHash64A(absl::string_view text);
uint64_t SipHash24(uint64_t key0, uint64_t key1, absl::string_view text);

// The hash of a pair, from those of its members.
uint64_t JoinHashes(uint64_t first, uint64_t second);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_KERNELS_TEXT_HASHES_H_
