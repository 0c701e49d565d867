#include "runtime/core/status.h"

#include "absl/strings/str_join.h"

namespace troupe {

absl::Status internal::JoinError(absl::StatusCode code,
                                 std::initializer_list<std::string> pieces) {
  return {code, absl::StrJoin(pieces, "")};
}

absl::Status Annotate(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace troupe
