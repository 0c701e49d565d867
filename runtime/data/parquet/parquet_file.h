// Parquet files as tables. Errors do not name the file.
#ifndef TROUPE_RUNTIME_DATA_PARQUET_PARQUET_FILE_H_
#define TROUPE_RUNTIME_DATA_PARQUET_PARQUET_FILE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/data/parquet/chunk_cursor.h"
#include "runtime/data/table/table_file.h"
#include "runtime/device/files/data_file.h"

namespace troupe {

// Reads the footer of `file`, which is at `path`. The table opens it anew for
// each read, and fails if it has changed. A source's files share `paused`.
//
// A read decodes only the pages that hold its rows, so the size of the row
// groups does not matter.
absl::StatusOr<std::unique_ptr<TableFile>> OpenParquet(
    std::string path, const DataFile& file,
    std::shared_ptr<PausedCursors> paused);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_PARQUET_PARQUET_FILE_H_
