#ifndef TROUPE_RUNTIME_CORE_BYTE_COUNT_H_
#define TROUPE_RUNTIME_CORE_BYTE_COUNT_H_

#include <string>

#include "absl/strings/str_format.h"

namespace troupe {

// "12 B", "3.4 MiB".
inline std::string ByteCount(double bytes) {
  if (bytes < 1024) return absl::StrFormat("%.0f B", bytes);
  const char* unit = "KMGTPE";
  for (bytes /= 1024; bytes >= 1024 && unit[1] != '\0'; bytes /= 1024) ++unit;
  return absl::StrFormat("%.1f %ciB", bytes, *unit);
}

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_BYTE_COUNT_H_
