#include "runtime/core/near_names.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace troupe {
namespace {

constexpr size_t kMaxSuggestions = 3;
constexpr size_t kMaxComparedLength = 200;

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t change =
          absl::ascii_tolower(letter) == absl::ascii_tolower(b[j - 1]) ? 0 : 1;
      diagonal = std::exchange(
          row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + change}));
    }
  }
  return row.back();
}

}  // namespace

std::string SuggestNames(absl::string_view name,
                         const std::vector<absl::string_view>& candidates) {
  if (name.empty() || name.size() > kMaxComparedLength) return "";
  const size_t tolerance = 1 + name.size() / 3;
  std::vector<std::pair<size_t, absl::string_view>> near;
  for (absl::string_view candidate : candidates) {
    const size_t gap = std::max(name.size(), candidate.size()) -
                       std::min(name.size(), candidate.size());
    const size_t distance =
        gap <= tolerance ? EditDistance(name, candidate) : gap;
    if (distance <= tolerance ||
        (name.size() > 2 && absl::StrContains(candidate, name)))
      near.emplace_back(distance, candidate);
  }
  std::sort(near.begin(), near.end());
  near.resize(std::min(near.size(), kMaxSuggestions));
  std::string text;
  for (const auto& [distance, candidate] : near)
    absl::StrAppend(&text, text.empty() ? "; did you mean '" : " or '",
                    candidate, "'");
  return text.empty() ? text : text + "?";
}

}  // namespace troupe
