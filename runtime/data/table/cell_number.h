// Numbers as people and spreadsheets write them.
#ifndef TROUPE_RUNTIME_DATA_TABLE_CELL_NUMBER_H_
#define TROUPE_RUNTIME_DATA_TABLE_CELL_NUMBER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "proto/data.pb.h"

namespace troupe {

// POINT or COMMA if `cell` is a number only with that decimal mark, as "1,5"
// and "1.234.567" are with a comma. Otherwise UNKNOWN.
pb::CsvDialect::Decimals DecimalsShownBy(absl::string_view cell);

// A finite number, or TRUE or FALSE, in a column that has those `decimals`. The
// error says what is wrong with the cell.
absl::Status ParseCell(absl::string_view cell,
                       pb::CsvDialect::Decimals decimals, double& number);
absl::Status ParseCell(absl::string_view cell,
                       pb::CsvDialect::Decimals decimals, int64_t& number);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_TABLE_CELL_NUMBER_H_
