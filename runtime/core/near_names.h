#ifndef TROUPE_RUNTIME_CORE_NEAR_NAMES_H_
#define TROUPE_RUNTIME_CORE_NEAR_NAMES_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace troupe {

// "; did you mean 'a' or 'b'?" with the few candidates most like `name`, or ""
// if none is close. For the end of an error.
std::string SuggestNames(absl::string_view name,
                         const std::vector<absl::string_view>& candidates);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_CORE_NEAR_NAMES_H_
