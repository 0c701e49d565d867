#ifndef TROUPE_RUNTIME_DATA_TABLE_COLUMN_NAMES_H_
#define TROUPE_RUNTIME_DATA_TABLE_COLUMN_NAMES_H_

#include <array>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace troupe {

// Finds a table's columns by name. The closest match counts: the very name;
// else one with other spaces or letter case; else one that also differs in its
// underscores and hyphens.
class ColumnNames {
 public:
  explicit ColumnNames(std::vector<std::string> names);

  bool Has(absl::string_view name) const { return Matches(name) != nullptr; }

  // NOT_FOUND lists the columns. Several equally close are INVALID_ARGUMENT.
  absl::StatusOr<int> Find(absl::string_view name) const;

  // Such as "'age', 'income'", for an error.
  std::string List() const;

 private:
  static constexpr int kLevels = 3;

  const std::vector<int>* Matches(absl::string_view name) const;

  std::vector<std::string> names_;
  std::array<absl::flat_hash_map<std::string, std::vector<int>>, kLevels>
      places_;
};

// `name` in lower case and without spaces.
std::string FoldName(absl::string_view name);

// A user's text in quotes, shortened and made safe to print, for an error.
std::string Quoted(absl::string_view text);

bool IsUtf8(absl::string_view text);

// Such as "row 7, column 'age'", as an error about a cell starts.
std::string CellName(int64_t row_number, absl::string_view column);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_TABLE_COLUMN_NAMES_H_
