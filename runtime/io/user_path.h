#ifndef TROUPE_RUNTIME_IO_USER_PATH_H_
#define TROUPE_RUNTIME_IO_USER_PATH_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace troupe {

// The absolute form of a path that a user wrote where no shell reads it. "~/"
// is the home folder, and a relative path starts from `folder`, which must
// exist. The path itself need not.
absl::StatusOr<std::string> AbsoluteUserPath(absl::string_view path,
                                             const std::string& folder = ".");

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_USER_PATH_H_
