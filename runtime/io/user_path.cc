#include "runtime/io/user_path.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"
#include "runtime/io/file_system.h"

namespace troupe {

absl::StatusOr<std::string> AbsoluteUserPath(absl::string_view path,
                                             const std::string& folder) {
  if (std::ranges::any_of(path, absl::ascii_iscntrl))
    return InvalidArgument("'", absl::Utf8SafeCHexEscape(path),
                           "' holds a control character, as a backslash starts "
                           "an escape; write / between folders");
  if (absl::StartsWith(path, "/")) return std::string(path);
  if (absl::ConsumePrefix(&path, "~/")) {
    const char* home = std::getenv("HOME");
    if (home == nullptr || *home != '/')
      return InvalidArgument(
          "HOME is not set, so give the whole path in place of ~");
    return absl::StrCat(home, "/", path);
  }
  // This holds no links, so leading ".." parts can be taken off it.
  TROUPE_ASSIGN_OR_RETURN(std::filesystem::path start,
                          FileSystem::Local().Canonical(folder));
  while (absl::ConsumePrefix(&path, "../")) start = start.parent_path();
  return (start / std::string(path)).string();
}

}  // namespace troupe
