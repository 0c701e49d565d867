#ifndef TROUPE_RUNTIME_DATA_TABLE_CSV_DIALECT_H_
#define TROUPE_RUNTIME_DATA_TABLE_CSV_DIALECT_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/data.pb.h"
#include "runtime/device/files/data_file.h"

namespace troupe {

// Works out from a file's first rows how it was saved. Its header is the first
// row that has the most of the `wanted` names and is as wide as the rows below
// it. Errors do not name the file.
absl::StatusOr<pb::CsvDialect> FindCsvDialect(
    const DataFile& file, pb::RecordIndex::Packing packing,
    absl::Span<const std::string> wanted);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_TABLE_CSV_DIALECT_H_
