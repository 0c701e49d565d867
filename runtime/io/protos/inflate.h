// Undoing the compression that records and their fields may come in.
#ifndef TROUPE_RUNTIME_IO_PROTOS_INFLATE_H_
#define TROUPE_RUNTIME_IO_PROTOS_INFLATE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace troupe {

enum class Deflated { kZlib, kGzip };

// The members of a gzip stream are joined, and no bytes give none. A stream
// that is damaged or cut short is DATA_LOSS, and one that holds more than
// `limit` bytes is RESOURCE_EXHAUSTED.
absl::StatusOr<std::string> Inflate(absl::string_view bytes, Deflated format,
                                    int64_t limit);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_PROTOS_INFLATE_H_
