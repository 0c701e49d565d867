// LevelDB's table files, whole and in memory.
#ifndef TROUPE_RUNTIME_IO_CHECKPOINT_SORTED_TABLE_H_
#define TROUPE_RUNTIME_IO_CHECKPOINT_SORTED_TABLE_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace troupe {

using SortedTable = std::map<std::string, std::string>;

// Damage is DATA_LOSS. The caller names the file.
absl::StatusOr<SortedTable> ParseSortedTable(absl::string_view file);

std::string SerializeSortedTable(const SortedTable& table);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_CHECKPOINT_SORTED_TABLE_H_
