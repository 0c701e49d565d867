#include "runtime/graph/ops/left_out.h"

#include <fnmatch.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace troupe {
namespace {

constexpr char kLeftOut[] =
#include "runtime/graph/ops/left_out.inc"
    ;

}  // namespace

std::optional<LeftOutFamily> FamilyLeavingOut(const std::string& op) {
  LeftOutFamily family;
  for (absl::string_view line : absl::StrSplit(kLeftOut, '\n')) {
    if (absl::ConsumePrefix(&line, "family ")) {
      family = {.name = std::string(line)};
    } else if (absl::ConsumePrefix(&line, "why ")) {
      absl::StrAppend(&family.reason, family.reason.empty() ? "" : " ", line);
    } else if (absl::ConsumePrefix(&line, "ops ")) {
      for (absl::string_view pattern : absl::StrSplit(line, ' ')) {
        if (fnmatch(std::string(pattern).c_str(), op.c_str(), 0) == 0)
          return family;
      }
    }
  }
  return std::nullopt;
}

}  // namespace troupe
